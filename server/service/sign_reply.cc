#include "server/service/sign_reply.h"

#include <algorithm>
#include <string>

#include "google/protobuf/io/coded_stream.h"
#include "server/service/messages.h"

namespace canopy::server {
namespace {

using google::protobuf::io::CodedOutputStream;

// Both responses are field 1, which has a length, and then the version. So is a SignResult that
// holds a signature, less the version.
static_assert(v1::SignResponse::kSignatureFieldNumber == 1 &&
              v1::SignResult::kSignatureFieldNumber == 1 &&
              v1::SignBatchResponse::kResultsFieldNumber == 1 &&
              v1::SignResponse::kVersionFieldNumber == 2 &&
              v1::SignBatchResponse::kVersionFieldNumber == 2);
constexpr uint8_t kFirstFieldTag = 1 << 3 | 2;
constexpr uint8_t kVersionTag = 2 << 3 | 0;

size_t FirstFieldBytes(size_t length) {
  return 1 + CodedOutputStream::VarintSize64(length) + length;
}
size_t VersionBytes(uint32_t version) { return 1 + CodedOutputStream::VarintSize32(version); }

uint8_t* WriteTagged(uint8_t tag, size_t value, uint8_t* out) {
  *out = tag;
  return CodedOutputStream::WriteVarint64ToArray(value, out + 1);
}

uint8_t* LeaveGap(size_t signature_bytes, uint8_t* out, SignReply& reply) {
  out = WriteTagged(kFirstFieldTag, signature_bytes, out);
  reply.signatures.emplace_back(out, signature_bytes);
  return out + signature_bytes;
}

std::string EncodeError(const absl::Status& error) {
  v1::SignResult result;
  *result.mutable_error() = ToProto(error);
  return result.SerializeAsString();
}

}  // namespace

SignReply LayOutSignResponse(size_t signature_bytes, uint32_t version) {
  SignReply reply{Buffer(FirstFieldBytes(signature_bytes) + VersionBytes(version))};
  WriteTagged(kVersionTag, version, LeaveGap(signature_bytes, reply.buffer.data(), reply));
  return reply;
}

SignReply LayOutSignBatchResponse(std::span<const absl::Status> results, size_t signature_bytes,
                                  uint32_t version) {
  size_t size = VersionBytes(version);
  for (const absl::Status& result : results) {
    size += FirstFieldBytes(result.ok() ? FirstFieldBytes(signature_bytes)
                                        : EncodeError(result).size());
  }
  SignReply reply{Buffer(size)};
  uint8_t* out = reply.buffer.data();
  for (const absl::Status& result : results) {
    if (result.ok()) {
      out = WriteTagged(kFirstFieldTag, FirstFieldBytes(signature_bytes), out);
      out = LeaveGap(signature_bytes, out, reply);
    } else {
      const std::string error = EncodeError(result);
      out = std::ranges::copy(error, WriteTagged(kFirstFieldTag, error.size(), out)).out;
    }
  }
  WriteTagged(kVersionTag, version, out);
  return reply;
}

size_t ResultsPerReply(size_t signature_bytes) {
  return (kMaxBatchReplyBytes - VersionBytes(UINT32_MAX)) /
         FirstFieldBytes(FirstFieldBytes(signature_bytes));
}

}  // namespace canopy::server
