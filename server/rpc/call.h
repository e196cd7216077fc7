// What a service sees of the RPC layer. This header needs neither gRPC nor protobuf.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/access/caller.h"
#include "server/batch/job.h"
#include "server/keys/sha256.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace canopy::server {

// An encoded reply. The transport takes it over without a copy.
class Buffer {
 public:
  Buffer() = default;
  // Uninitialised: every byte must be written before it is sent.
  explicit Buffer(size_t size)
      : data_(std::make_unique_for_overwrite<uint8_t[]>(size)), size_(size) {}
  explicit Buffer(const google::protobuf::Message& message);

  uint8_t* data() const { return data_.get(); }
  size_t size() const { return size_; }
  std::unique_ptr<uint8_t[]> Release() && { return std::move(data_); }

 private:
  std::unique_ptr<uint8_t[]> data_;
  size_t size_ = 0;
};

// What a call's audit line says, beside who called and how it ended.
struct CallSubject {
  std::string key;
  uint32_t version = 0;
  size_t count = 0;
  std::optional<Sha256Digest> digest;

  // Keeps only as much of the name as could be valid.
  void SetKey(std::string_view name) { key = name.substr(0, 64); }
};

// One RPC that has been authenticated, admitted and read.
//
// Lifetime: its handler ends it with exactly one Reply() or Fail(), from any thread, even if it has
//   been cancelled. The call and its request are valid until then, and no longer.
// Audit: the first Write(), Reply() or Fail() writes the audit line, and nothing is sent before it.
class Call {
 public:
  virtual const Caller& caller() const = 0;
  virtual JobOwner job_owner() const = 0;
  virtual size_t request_bytes() const = 0;

  virtual CallSubject& subject() = 0;
  virtual bool audited() const = 0;  // If not, subject().digest is not worth computing.

  // Frees the request early.
  virtual void ReleaseRequest() = 0;
  // Sets memory aside for results that the caller has yet to read. One signature needs none.
  // Memory that is wanted only `ahead` of need is refused sooner. Thread-safe.
  virtual bool ReserveReply(size_t bytes, bool ahead) = 0;
  virtual void ReleaseReply(size_t bytes) = 0;

  // Sends a message of a stream that is not its last; one at a time. `done` runs when the transport
  // has taken it, or with the reason to Fail().
  virtual void Write(Buffer message, absl::AnyInvocable<void(absl::Status)> done) = 0;
  virtual void Reply(Buffer message) = 0;
  virtual void Fail(absl::Status error) = 0;

 protected:
  ~Call() = default;
};

// A method that takes one request. A handler that returns an error has not ended its call, and the
// error ends it. Handlers of large requests run on the ThreadPool, and others must be quick.
struct Method {
  std::string path;  // "/canopy.v1.SignerService/Sign"
  std::string name;  // For metrics and the audit log.
  const google::protobuf::Message* request_prototype;
  std::function<absl::Status(Call&, const google::protobuf::Message&)> handler;
};

// `handler` takes (Call&, const Request&).
template <typename Request, typename Handler>
Method MakeMethod(std::string path, std::string name, Handler handler) {
  return {std::move(path), std::move(name), &Request::default_instance(),
          [handler = std::move(handler)](Call& call, const google::protobuf::Message& request) {
            return handler(call, static_cast<const Request&>(request));
          }};
}

}  // namespace canopy::server
