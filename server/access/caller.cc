#include "server/access/caller.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/keys/key_name.h"

namespace canopy::server {
namespace {

constexpr uint32_t Bit(Permission permission) { return 1U << static_cast<uint32_t>(permission); }

}  // namespace

std::string_view PermissionName(Permission permission) {
  constexpr std::array<std::string_view, kPermissions.size()> kNames = {"sign", "verify",
                                                                        "get_public_key"};
  return kNames[static_cast<size_t>(permission)];
}

void Caller::Grant(std::string_view keys, Permission permission) {
  on_any_key_ |= Bit(permission);
  if (absl::ConsumeSuffix(&keys, "*")) {
    by_prefix_.emplace_back(keys, Bit(permission));
  } else {
    by_name_[keys] |= Bit(permission);
  }
}

Caller::Grants Caller::GrantsOn(std::string_view key) const {
  const auto named = by_name_.find(key);
  Grants grants = named != by_name_.end() ? named->second : 0;
  for (const auto& [prefix, granted] : by_prefix_) {
    if (key.starts_with(prefix)) grants |= granted;
  }
  return grants;
}

absl::Status Caller::Check(Permission permission, std::string_view key) const {
  if ((GrantsOn(key) & Bit(permission)) != 0) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("caller ", Quote(name_), " is not granted ",
                                                  PermissionName(permission), " on key ",
                                                  Quote(key)));
}

absl::Status Caller::CheckVerifyWithOwnKey() const {
  if ((on_any_key_ & Bit(Permission::kVerify)) != 0) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("caller ", Quote(name_), " is not granted verify on any key"));
}

}  // namespace canopy::server
