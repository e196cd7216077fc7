#include "engine/key.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <utility>

namespace canopy::engine {
namespace {

std::atomic<uint64_t> next_id = 1;

void Store(const slhdsa::NodeBytes& bytes, slhdsa::StoredNode& node) {
  std::memcpy(node.words.data(), bytes.data(), bytes.size());
}

bool Holds(const slhdsa::StoredNode& node, const slhdsa::NodeBytes& bytes) {
  return std::memcmp(node.words.data(), bytes.data(), bytes.size()) == 0;
}

bool Equal(const KeyMaterial& a, const KeyMaterial& b) {
  return CRYPTO_memcmp(&a, &b, sizeof(KeyMaterial)) == 0;
}

}  // namespace

void WriteMaterial(const slhdsa::PublicKey& key, KeyMaterial& material) {
  material.seed = slhdsa::MakeSeedState(*key.set, std::bit_cast<slhdsa::StoredNode>(key.seed));
  Store(key.root, material.root);
  material.secret = {};
}

void WriteMaterial(const slhdsa::PrivateKey& key, KeyMaterial& material) {
  WriteMaterial(key.public_key, material);
  Store(key.secret.Expose().seed, material.secret);
}

Key::Key(slhdsa::PrivateKey key) : key_(std::move(key)), id_(next_id++) {
  for (auto& copy : material_) WriteMaterial(key_, copy.Expose());
}

void Key::Repair() const {
  static std::mutex repairing;
  const std::scoped_lock lock(repairing);
  if (Equal(material(0), material(1))) return;
  slhdsa::Secret<KeyMaterial> fresh;
  WriteMaterial(key_, fresh.Expose());
  for (uint32_t pass = 0; pass < kMaxPasses; ++pass) {
    if (Equal(fresh.Expose(), material(pass))) {
      material_[1 - pass].Expose() = fresh.Expose();
      return;
    }
  }
}

bool Key::PublicKeyIsIntact() const {
  return std::ranges::any_of(material_, [&](const slhdsa::Secret<KeyMaterial>& copy) {
    return Holds(copy.Expose().seed.seed, public_key().seed) &&
           Holds(copy.Expose().root, public_key().root);
  });
}

}  // namespace canopy::engine
