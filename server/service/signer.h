// The way from a payload to its signature, for every service that signs. It needs no protobuf.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/batch/batcher.h"
#include "server/batch/thread_pool.h"
#include "server/keys/key_ring.h"
#include "server/rpc/call.h"
#include "slhdsa/message.h"

namespace canopy::server {

// What the services work with. All of it outlives every call.
struct ServiceParts {
  const KeyRing* keys;
  Batcher* signing;
  Batcher* verifying;
  Batcher* cpu_verifying;  // Null unless `verifying` is on GPUs.
  ThreadPool* hashing;
  size_t max_message_bytes;
};

// It borrows the bytes of a request.
struct Payload {
  slhdsa::Bytes content;                     // The message, or its digest.
  const slhdsa::PreHash* prehash = nullptr;  // Null for a message.
  slhdsa::Bytes context;
};

// INVALID_ARGUMENT, naming the field or the limit.
absl::StatusOr<slhdsa::Message> CheckPayload(const ServiceParts& parts, const Payload& payload);
// The same, and also if this key may not sign it.
absl::StatusOr<slhdsa::Message> CheckPayloadToSign(const ServiceParts& parts, const KeyVersion& key,
                                                   const Payload& payload);

// These check the caller's grant, look the key up as KeySet does, and note it for the audit line.
absl::StatusOr<KeyHandle> FindSigningKey(const ServiceParts& parts, Call& call,
                                         std::string_view name, uint32_t version);
absl::StatusOr<KeyHandle> FindPublicKey(const ServiceParts& parts, Call& call,
                                        std::string_view name, uint32_t version);

// Checks and hashes the payload, releases the call's request, and queues the signing. The handler
// returns this status. If it is OK, either `on_signed` runs and ends the call, or the call fails.
// `signature` has the set's length, and must stay valid while `on_signed` exists.
absl::Status SignOne(const ServiceParts& parts, Call& call, KeyHandle key, const Payload& payload,
                     slhdsa::Randomness randomness, std::span<uint8_t> signature,
                     absl::AnyInvocable<void()> on_signed);

}  // namespace canopy::server
