// Finds what a request would cost to parse, without parsing it. 32 MiB of empty items or unknown
// fields would otherwise grow to over a gigabyte.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"

namespace google::protobuf {
class Descriptor;
namespace io {
class ZeroCopyInputStream;
}  // namespace io
}  // namespace google::protobuf

namespace canopy::server {

// About how much memory the request needs while it is parsed and served. It allocates nothing.
// INVALID_ARGUMENT if it is malformed, has over `max_items` elements of repeated fields, or has
// far more fields than that many items could need. `type` must not contain itself.
absl::StatusOr<size_t> MeasureRequest(google::protobuf::io::ZeroCopyInputStream& request,
                                      size_t request_bytes,
                                      const google::protobuf::Descriptor& type, size_t max_items);

}  // namespace canopy::server
