// What every kind of call shares: it reads only when admission allows.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "server/rpc/admission.h"
#include "server/rpc/call.h"

namespace canopy::server {

// Every method is served as a stream, as gRPC's unary handlers receive the whole request before
// any of our code runs. Clients cannot tell. It deletes itself when gRPC is done with the call.
class Reactor : public grpc::ServerGenericBidiReactor, protected Admission::Ticket {
 public:
  void OnCancel() override;
  void OnDone() override;

 protected:
  Reactor(grpc::GenericCallbackServerContext& context, Admission& admission)
      : Ticket(context.peer()), context_(context), admission_(admission) {}

  // Takes a place under this name, which must stay valid.
  absl::Status Enter(std::string_view caller);
  bool entered() const { return entered_; }

  // Reads the next message into incoming(), in its turn, and then calls OnMessage(). The memory
  // for it stays set aside until Admission::SetRequestBytes.
  void Read();
  void OnTurn() override;
  // `ok` is false at the end of the stream, and if the call has been cancelled.
  virtual void OnMessage(bool ok) = 0;
  grpc::ByteBuffer& incoming() { return incoming_; }
  // Parses incoming() and frees it. False if it is malformed, or too large for a caller without
  // credentials to have a use for.
  bool TakeSmallMessage(google::protobuf::Message& message);

  void Send(Buffer message);  // OnSent() follows.
  virtual void OnSent(bool ok) = 0;
  // These end the call, which may be gone when they return.
  void SendLast(Buffer message);
  void End(const absl::Status& status);

  grpc::GenericCallbackServerContext& context() const { return context_; }
  Admission& admission() const { return admission_; }
  const std::atomic<bool>& cancelled() const { return cancelled_; }

 private:
  void OnReadDone(bool ok) final;
  void OnWriteDone(bool ok) final;
  void Evict() final { context_.TryCancel(); }
  void SetOutgoing(Buffer message);

  grpc::GenericCallbackServerContext& context_;
  Admission& admission_;
  bool entered_ = false;
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
};

}  // namespace canopy::server
