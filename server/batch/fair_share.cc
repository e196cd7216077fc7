#include "server/batch/fair_share.h"

#include <iterator>

#include "absl/strings/str_cat.h"

namespace canopy::server {

bool FairShare::HasRoom(std::string_view caller) const {
  return total_ < open_ || (total_ < limit_ && !OverShare(caller));
}

absl::Status FairShare::Check(std::string_view caller, std::string_view what) const {
  if (HasRoom(caller)) return absl::OkStatus();
  if (held_.size() > 1 && OverShare(caller)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this caller is over its share of ", what, "; send fewer calls at once"));
  }
  return absl::UnavailableError(absl::StrCat(what, " is full; try again"));
}

void FairShare::Add(std::string_view caller, int64_t amount) {
  total_ += amount;
  const auto entry = held_.try_emplace(caller).first;
  entry->second += amount;
  if (entry->second == 0) held_.erase(entry);
}

int64_t FairShare::held(std::string_view caller) const {
  const auto entry = held_.find(caller);
  return entry == held_.end() ? 0 : entry->second;
}

bool FairShare::OverShare(std::string_view caller) const {
  const int64_t own = held(caller);
  return own > 0 && own >= open_ / std::ssize(held_);
}

}  // namespace canopy::server
