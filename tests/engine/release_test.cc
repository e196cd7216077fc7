#include "engine/release.h"

#include <gmock/gmock.h>

#include <cstring>

#include "tests/support/signing.h"

namespace canopy::engine {
namespace {

using test::ByteString;
using testing::Each;

TEST(ChecksumTest, IsTheSumOfItsTermsAtAnyLengthAndAlignment) {
  std::mt19937_64 random(1);
  const ByteString bytes = test::RandomBytes(random, 50'000);
  for (const size_t words : {0, 1, 4, 15, 16, 17, 32, 1964, 4272, 12464}) {
    const auto part = std::span(bytes).subspan(random() % 16, 4 * words);
    uint32_t expected = 0;
    for (size_t i = 0; i < words; ++i) {
      uint32_t word = 0;
      std::memcpy(&word, &part[4 * i], 4);
      expected += ChecksumTerm(word, i);
    }
    EXPECT_EQ(Checksum(part), expected) << words;
  }
}

TEST(ReleaseTest, AnyFlippedBitIsWithheldAndWiped) {
  std::mt19937_64 random(2);
  const ByteString good = test::RandomBytes(random, 100);
  const uint64_t stamp = Stamp(3, 4);
  for (size_t bit = 0; bit < 8 * (good.size() + sizeof(Receipt)); ++bit) {
    ByteString output = good;
    ByteString destination(good.size(), 0xee);
    Receipt receipt{stamp, Checksum(good), Verdict::kGood};
    ASSERT_EQ(Release(receipt, stamp, output, destination), Fault::kNone);
    ASSERT_EQ(destination, good);

    uint8_t& byte = bit / 8 < good.size()
                        ? output[bit / 8]
                        : reinterpret_cast<uint8_t*>(&receipt)[bit / 8 - good.size()];
    byte ^= 1U << bit % 8;
    ASSERT_NE(Release(receipt, stamp, output, destination), Fault::kNone) << bit;
    ASSERT_THAT(destination, Each(0));
    ASSERT_THAT(output, Each(0));
  }
}

TEST(ReleaseTest, NamesTheFault) {
  const auto name = [](Receipt receipt) { return FaultName(CheckReceipt(receipt, Stamp(2, 0))); };
  EXPECT_EQ(name({0, 0, Verdict::kGood}), "stamp");
  EXPECT_EQ(name({Stamp(1, 0), 0, Verdict::kGood}), "stamp");
  EXPECT_EQ(name({Stamp(2, 0), 0, Verdict::kMismatch}), "mismatch");
  EXPECT_EQ(name({Stamp(2, 0), 0, Verdict::kBadCache}), "cache");
}

}  // namespace
}  // namespace canopy::engine
