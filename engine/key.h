// A private key that is fit to sign with.
#pragma once

#include <array>
#include <cstdint>

#include "engine/job.h"
#include "slhdsa/keys.h"
#include "slhdsa/secret.h"

namespace canopy::engine {

// Only Engine::LoadKeys makes one, after recomputing its root; any engine can then sign with it.
// Immutable. Engines release a key's cached trees when its last shared_ptr goes.
class Key {
 public:
  const slhdsa::PrivateKey& private_key() const { return key_; }
  const slhdsa::PublicKey& public_key() const { return key_.public_key; }
  const slhdsa::ParameterSet& set() const { return *key_.public_key.set; }
  // Each pass has its own copy, so that a fault in one shows as a mismatch.
  const KeyMaterial& material(uint32_t pass) const { return material_[pass].Expose(); }

 private:
  friend class Engine;
  explicit Key(slhdsa::PrivateKey key);

  slhdsa::PrivateKey key_;
  std::array<slhdsa::Secret<KeyMaterial>, kMaxPasses> material_;
};

}  // namespace canopy::engine
