// The keys that the server has at one moment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/key.h"
#include "slhdsa/keys.h"
#include "slhdsa/message.h"

namespace canopy::server {

struct KeyVersion {
  std::string name;
  uint32_t version = 0;
  slhdsa::PublicKey public_key;
  const slhdsa::PreHash* prehash = nullptr;   // As in slhdsa::KeyFile.
  std::shared_ptr<const engine::Key> signer;  // Null if the version is retired.

  // INVALID_ARGUMENT if the key's OID rules out signing in this mode. Null is pure signing.
  absl::Status CheckMode(const slhdsa::PreHash* mode) const;
};
using KeyHandle = std::shared_ptr<const KeyVersion>;

// Immutable, and so thread-safe. A long call should hold the handle that it needs and let go of
// the set, so that removed keys are wiped. Errors are fit to send to a caller.
class KeySet {
 public:
  explicit KeySet(std::vector<KeyHandle> keys);

  // Version 0 is the highest that can sign. NOT_FOUND, or FAILED_PRECONDITION if it is retired.
  absl::StatusOr<KeyHandle> FindSigner(std::string_view name, uint32_t version) const;
  // Version 0 is the one that FindSigner gives, else the highest. NOT_FOUND.
  absl::StatusOr<KeyHandle> FindPublic(std::string_view name, uint32_t version) const;
  // That version or, for 0, all of them in ascending order. NOT_FOUND. Valid while the set is.
  absl::StatusOr<std::span<const KeyHandle>> FindVersions(std::string_view name,
                                                          uint32_t version) const;

  // Sorted by name, then version.
  std::span<const KeyHandle> all() const { return keys_; }
  // The part of all() that sorts after this version, which need not exist. For paging.
  std::span<const KeyHandle> After(std::string_view name, uint32_t version) const;

 private:
  std::vector<KeyHandle> keys_;
  absl::flat_hash_map<std::string_view, std::span<const KeyHandle>> by_name_;
};

}  // namespace canopy::server
