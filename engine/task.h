// The items of work that an Engine takes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "engine/key.h"
#include "slhdsa/keys.h"
#include "slhdsa/message.h"

namespace canopy::engine {

struct SignTask {
  const std::shared_ptr<const Key>* key;  // Borrowed for the call.
  slhdsa::Digest digest;
  std::span<uint8_t> signature;  // Where it goes: signature_bytes() long, at any alignment.
};

struct VerifyTask {
  const slhdsa::PublicKey* key;
  slhdsa::Digest digest;
  slhdsa::Bytes signature;  // signature_bytes() long.
  bool valid = false;       // The answer.
};

using LoadedKey = absl::StatusOr<std::shared_ptr<const Key>>;

}  // namespace canopy::engine
