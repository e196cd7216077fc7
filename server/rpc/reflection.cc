#include "server/rpc/reflection.h"

#include <utility>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"

namespace canopy::server {
namespace {

using google::protobuf::FileDescriptor;
using Request = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

// A stream holds its place while it is idle, and loses it soon after another needs it. Clients
// open a new one when that happens.
constexpr Admission::Limits kReflectionLimits = {.calls = 256,
                                                 .request_bytes = 2 * kMaxRequestBytes,
                                                 .reply_bytes = 0,
                                                 .patience = absl::Milliseconds(500)};

void SetNotFound(Response& response) {
  response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
  response.mutable_error_response()->set_error_message("not found");
}

void AddFile(const FileDescriptor* file, Response& response) {
  if (file == nullptr) return SetNotFound(response);
  google::protobuf::FileDescriptorProto proto;
  file->CopyTo(&proto);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
  for (int i = 0; i < file->dependency_count(); ++i) AddFile(file->dependency(i), response);
}

Response Answer(const Request& request, const std::vector<std::string>& services) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  Response response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const std::string& service : services) {
      response.mutable_list_services_response()->add_service()->set_name(service);
    }
  } else if (request.has_file_by_filename()) {
    AddFile(pool.FindFileByName(request.file_by_filename()), response);
  } else if (request.has_file_containing_symbol()) {
    AddFile(pool.FindFileContainingSymbol(request.file_containing_symbol()), response);
  } else if (const std::string& type = request.all_extension_numbers_of_type();
             pool.FindMessageTypeByName(type) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);  // It has none.
  } else {
    SetNotFound(response);
  }
  return response;
}

class ReflectionCall final : public Reactor {
 public:
  ReflectionCall(grpc::GenericCallbackServerContext& context, Admission& admission,
                 const std::vector<std::string>& services)
      : Reactor(context, admission), services_(services) {}

  void Start() {
    // Each connection counts as a caller.
    if (const absl::Status status = Enter(peer()); !status.ok()) return End(status);
    Read();
  }

 private:
  void OnMessage(bool ok) override {
    if (!ok) return End(absl::OkStatus());
    Request request;
    if (!TakeSmallMessage(request)) {
      return End(absl::InvalidArgumentError("not a valid ServerReflectionRequest"));
    }
    Send(Buffer(Answer(request, services_)));
  }

  void OnSent(bool ok) override { ok ? Read() : End(absl::CancelledError()); }

  const std::vector<std::string>& services_;
};

}  // namespace

ReflectionService::ReflectionService(std::vector<std::string> services)
    : services_(std::move(services)), admission_(kReflectionLimits) {}

grpc::ServerGenericBidiReactor* ReflectionService::Start(
    grpc::GenericCallbackServerContext& context) {
  if (context.method() != "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" &&
      context.method() != "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
    return nullptr;
  }
  auto* call = new ReflectionCall(context, admission_, services_);
  call->Start();
  return call;
}

}  // namespace canopy::server
