#include "server/keys/key_set.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/keys/key_name.h"

namespace canopy::server {
namespace {

using Order = std::pair<std::string_view, uint32_t>;
Order OrderOf(const KeyHandle& key) { return {key->name, key->version}; }

}  // namespace

absl::Status KeyVersion::CheckMode(const slhdsa::PreHash* mode) const {
  if (prehash == nullptr || mode == prehash) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("payload: key ", Quote(name),
                                                 " is a HashSLH-DSA key, and signs only a ",
                                                 prehash->name, " digest (pre-hash signing)"));
}

KeySet::KeySet(std::vector<KeyHandle> keys) : keys_(std::move(keys)) {
  std::ranges::sort(keys_, {}, OrderOf);
  for (const KeyHandle& key : keys_) {
    std::span<const KeyHandle>& versions = by_name_[key->name];
    versions = {versions.empty() ? &key : versions.data(), versions.size() + 1};
  }
}

absl::StatusOr<std::span<const KeyHandle>> KeySet::FindVersions(std::string_view name,
                                                                uint32_t version) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return absl::NotFoundError(absl::StrCat("no key ", Quote(name)));
  if (version == 0) return found->second;
  const std::span<const KeyHandle> match =
      std::ranges::equal_range(found->second, version, {}, &KeyVersion::version);
  if (!match.empty()) return match;
  return absl::NotFoundError(absl::StrCat("key ", Quote(name), " has no version ", version));
}

absl::StatusOr<KeyHandle> KeySet::FindPublic(std::string_view name, uint32_t version) const {
  ABSL_ASSIGN_OR_RETURN(const std::span<const KeyHandle> versions, FindVersions(name, version));
  for (const KeyHandle& key : std::views::reverse(versions)) {
    if (key->signer != nullptr) return key;
  }
  return versions.back();
}

absl::StatusOr<KeyHandle> KeySet::FindSigner(std::string_view name, uint32_t version) const {
  ABSL_ASSIGN_OR_RETURN(KeyHandle key, FindPublic(name, version));
  if (key->signer != nullptr) return key;
  return absl::FailedPreconditionError(
      absl::StrCat(version == 0 ? "every version" : absl::StrCat("version ", version), " of key ",
                   Quote(name), " is retired: it verifies, but does not sign"));
}

std::span<const KeyHandle> KeySet::After(std::string_view name, uint32_t version) const {
  return {std::ranges::upper_bound(keys_, Order(name, version), {}, OrderOf), keys_.end()};
}

}  // namespace canopy::server
