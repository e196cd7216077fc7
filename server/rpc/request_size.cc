#include "server/rpc/request_size.h"

#include <cstdint>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"

namespace canopy::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

// A VerifyRequest with everything set has 16 fields.
constexpr size_t kMaxFieldsPerItem = 16;
constexpr size_t kMaxOtherFields = 64;
constexpr size_t kMemoryPerField = 64;
constexpr size_t kMemoryPerItem = 512;  // With its task and its result.

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

class FieldCounter {
 public:
  FieldCounter(CodedInputStream& input, size_t max_items) : input_(input), max_items_(max_items) {}

  // Goes through a message that fills the input up to its limit.
  absl::Status Count(const Descriptor& type) {
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      if (tag == 0) return Malformed(type);
      const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      if (field != nullptr && field->is_repeated() && ++items_ > max_items_) {
        return absl::InvalidArgumentError(absl::StrCat(
            field->name(), " has more than the limit of ", max_items_, " items; split the batch"));
      }
      if (++fields_ > kMaxFieldsPerItem * items_ + kMaxOtherFields) {
        return absl::InvalidArgumentError("the request has too many unknown or repeated fields");
      }
      ABSL_RETURN_IF_ERROR(SkipValue(type, field, tag & 7));
    }
    return absl::OkStatus();
  }

  size_t memory() const { return fields_ * kMemoryPerField + items_ * kMemoryPerItem; }

 private:
  static absl::Status Malformed(const Descriptor& type) {
    return absl::InvalidArgumentError(absl::StrCat("not a valid ", type.full_name()));
  }

  absl::Status SkipValue(const Descriptor& type, const FieldDescriptor* field, uint32_t wire_type) {
    uint64_t value = 0;
    switch (wire_type) {
      case kVarint:
        return input_.ReadVarint64(&value) ? absl::OkStatus() : Malformed(type);
      case kFixed64:
        return input_.Skip(8) ? absl::OkStatus() : Malformed(type);
      case kFixed32:
        return input_.Skip(4) ? absl::OkStatus() : Malformed(type);
      case kLengthDelimited:
        break;
      default:
        return Malformed(type);
    }
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) {
      return Malformed(type);
    }
    if (field == nullptr || field->message_type() == nullptr) {
      return input_.Skip(length) ? absl::OkStatus() : Malformed(type);
    }
    const CodedInputStream::Limit outer = input_.PushLimit(length);
    ABSL_RETURN_IF_ERROR(Count(*field->message_type()));
    input_.PopLimit(outer);
    return absl::OkStatus();
  }

  CodedInputStream& input_;
  const size_t max_items_;
  size_t items_ = 0;
  size_t fields_ = 0;
};

}  // namespace

absl::StatusOr<size_t> MeasureRequest(google::protobuf::io::ZeroCopyInputStream& request,
                                      size_t request_bytes, const Descriptor& type,
                                      size_t max_items) {
  CodedInputStream input(&request);
  std::ignore = input.PushLimit(static_cast<int>(request_bytes));
  FieldCounter counter(input, max_items);
  ABSL_RETURN_IF_ERROR(counter.Count(type));
  return request_bytes + counter.memory();
}

}  // namespace canopy::server
