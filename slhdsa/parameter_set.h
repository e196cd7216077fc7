// The twelve parameter sets of FIPS 205 (section 11, table 2).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace canopy::slhdsa {

inline constexpr uint32_t kLgW = 4;
inline constexpr uint32_t kW = 1U << kLgW;  // Values in a WOTS+ chain.
inline constexpr uint32_t kMaxN = 32;
inline constexpr uint32_t kMaxForsDigestBytes = 40;

enum class HashFamily : uint8_t { kSha2, kShake };

// FIPS 205's `len`: the chains of one WOTS+ key.
constexpr uint32_t WotsChains(uint32_t n) { return 2 * n + 3; }

// The sizes of a parameter set, under the standard's names. Kernels take it by value.
struct Shape {
  uint32_t n;   // Bytes in a node.
  uint32_t d;   // Hypertree layers.
  uint32_t hp;  // h': the height of one XMSS tree.
  uint32_t a;   // The height of one FORS tree.
  uint32_t k;   // FORS trees.

  constexpr uint32_t h() const { return d * hp; }
  constexpr uint32_t len() const { return WotsChains(n); }
  constexpr uint32_t leaves() const { return 1U << hp; }

  // A signature is a row of nodes (figure 17). These are positions in that row; R is at 0.
  // FORS tree i: its secret value, then `a` nodes of authentication path.
  constexpr uint32_t fors_node(uint32_t i) const { return 1 + i * (a + 1); }
  // Layer j, counted from the bottom: `len` WOTS+ values, then `hp` nodes of authentication path.
  constexpr uint32_t wots_node(uint32_t j) const { return fors_node(k) + j * (len() + hp); }
  constexpr uint32_t path_node(uint32_t j) const { return wots_node(j) + len(); }
  constexpr uint32_t signature_nodes() const { return wots_node(d); }
  constexpr size_t signature_bytes() const { return size_t{signature_nodes()} * n; }

  bool operator==(const Shape&) const = default;
};

struct ParameterSet : Shape {
  HashFamily family;
  std::string_view name;  // As FIPS 205 spells it: "SLH-DSA-SHA2-128f".

  constexpr std::string_view short_name() const { return name.substr(sizeof("SLH-DSA")); }
  // The position in kParameterSets. Every ParameterSet in the program is one of its elements.
  constexpr size_t index() const;
};

// In the order of their OIDs (RFC 9909).
inline constexpr std::array<ParameterSet, 12> kParameterSets = {{
    {{16, 7, 9, 12, 14}, HashFamily::kSha2, "SLH-DSA-SHA2-128s"},
    {{16, 22, 3, 6, 33}, HashFamily::kSha2, "SLH-DSA-SHA2-128f"},
    {{24, 7, 9, 14, 17}, HashFamily::kSha2, "SLH-DSA-SHA2-192s"},
    {{24, 22, 3, 8, 33}, HashFamily::kSha2, "SLH-DSA-SHA2-192f"},
    {{32, 8, 8, 14, 22}, HashFamily::kSha2, "SLH-DSA-SHA2-256s"},
    {{32, 17, 4, 9, 35}, HashFamily::kSha2, "SLH-DSA-SHA2-256f"},
    {{16, 7, 9, 12, 14}, HashFamily::kShake, "SLH-DSA-SHAKE-128s"},
    {{16, 22, 3, 6, 33}, HashFamily::kShake, "SLH-DSA-SHAKE-128f"},
    {{24, 7, 9, 14, 17}, HashFamily::kShake, "SLH-DSA-SHAKE-192s"},
    {{24, 22, 3, 8, 33}, HashFamily::kShake, "SLH-DSA-SHAKE-192f"},
    {{32, 8, 8, 14, 22}, HashFamily::kShake, "SLH-DSA-SHAKE-256s"},
    {{32, 17, 4, 9, 35}, HashFamily::kShake, "SLH-DSA-SHAKE-256f"},
}};

constexpr size_t ParameterSet::index() const {
  return static_cast<size_t>(this - kParameterSets.data());
}

}  // namespace canopy::slhdsa
