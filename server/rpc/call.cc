#include "server/rpc/call.h"

#include <tuple>

#include "google/protobuf/message.h"

namespace canopy::server {

Buffer::Buffer(const google::protobuf::Message& message) : Buffer(message.ByteSizeLong()) {
  std::ignore = message.SerializeWithCachedSizesToArray(data());
}

}  // namespace canopy::server
