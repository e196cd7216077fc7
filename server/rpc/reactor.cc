#include "server/rpc/reactor.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace canopy::server {
namespace {

constexpr size_t kSmallMessageBytes = 4096;

}  // namespace

absl::Status Reactor::Enter(std::string_view caller) {
  ABSL_RETURN_IF_ERROR(admission_.Enter(*this, caller));
  entered_ = true;
  return absl::OkStatus();
}

void Reactor::Read() {
  if (admission_.BeginRead(*this)) OnTurn();
}

void Reactor::OnTurn() {
  set_blocked_since(absl::Now());
  StartRead(&incoming_);
}

void Reactor::OnReadDone(bool ok) {
  set_blocked_since(absl::InfiniteFuture());
  OnMessage(ok);
}

bool Reactor::TakeSmallMessage(google::protobuf::Message& message) {
  bool parsed = false;
  if (incoming_.Length() <= kSmallMessageBytes) {
    grpc::ProtoBufferReader reader(&incoming_);
    parsed = message.ParseFromZeroCopyStream(&reader);
  }
  incoming_.Clear();
  admission_.SetRequestBytes(*this, 0);
  return parsed;
}

void Reactor::Send(Buffer message) {
  SetOutgoing(std::move(message));
  StartWrite(&outgoing_);
}

void Reactor::OnWriteDone(bool ok) {
  set_blocked_since(absl::InfiniteFuture());
  outgoing_.Clear();
  OnSent(ok);
}

void Reactor::SendLast(Buffer message) {
  SetOutgoing(std::move(message));
  StartWriteAndFinish(&outgoing_, grpc::WriteOptions(), grpc::Status::OK);
}

void Reactor::End(const absl::Status& status) {
  Finish(grpc::Status(static_cast<grpc::StatusCode>(status.code()), std::string(status.message())));
}

void Reactor::SetOutgoing(Buffer message) {
  const size_t size = message.size();
  const grpc::Slice slice(std::move(message).Release().release(), size,
                          [](void* data) { delete[] static_cast<uint8_t*>(data); });
  grpc::ByteBuffer(&slice, 1).Swap(&outgoing_);
  set_blocked_since(absl::Now());
}

void Reactor::OnCancel() {
  cancelled_ = true;
  if (entered_ && admission_.StopWaiting(*this)) OnMessage(false);
}

void Reactor::OnDone() {
  if (entered_) admission_.Leave(*this);
  delete this;
}

}  // namespace canopy::server
