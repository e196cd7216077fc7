// A baseline for service_bench.py: what this host's gRPC can do with no signing. It answers Sign
// and SignBatch on loopback with filler of a SHA2-128f signature's size, until it is killed.
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <string>

#include "canopy/v1/signer.grpc.pb.h"

namespace canopy::loadtest {
namespace {

constexpr size_t kSignatureBytes = 17088;
constexpr int kResultsPerReply = 61;  // As from canopyd.

class BatchFiller final : public grpc::ServerWriteReactor<v1::SignBatchResponse> {
 public:
  explicit BatchFiller(int items) : left_(items) { WriteNext(); }

 private:
  void WriteNext() {
    const int count = std::min(left_, kResultsPerReply);
    if (count == 0) return Finish(grpc::Status::OK);
    left_ -= count;
    if (reply_.results_size() > count) reply_.clear_results();
    while (reply_.results_size() < count) {
      reply_.add_results()->mutable_signature()->resize(kSignatureBytes);
    }
    StartWrite(&reply_);
  }

  void OnWriteDone(bool ok) override { ok ? WriteNext() : Finish(grpc::Status::CANCELLED); }
  void OnDone() override { delete this; }

  int left_;
  v1::SignBatchResponse reply_;
};

class Filler final : public v1::SignerService::CallbackService {
  grpc::ServerUnaryReactor* Sign(grpc::CallbackServerContext* context,
                                 const v1::SignRequest* /*request*/,
                                 v1::SignResponse* reply) override {
    reply->mutable_signature()->resize(kSignatureBytes);
    grpc::ServerUnaryReactor* call = context->DefaultReactor();
    call->Finish(grpc::Status::OK);
    return call;
  }

  grpc::ServerWriteReactor<v1::SignBatchResponse>* SignBatch(
      grpc::CallbackServerContext* /*context*/, const v1::SignBatchRequest* request) override {
    return new BatchFiller(request->payloads_size());
  }
};

}  // namespace
}  // namespace canopy::loadtest

int main() {
  canopy::loadtest::Filler service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(32 << 20);
  const std::unique_ptr<grpc::Server> server = builder.RegisterService(&service).BuildAndStart();
  if (server == nullptr) return 1;
  std::cout << "127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
}
