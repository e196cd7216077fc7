#include "server/rpc/health.h"

#include <algorithm>
#include <utility>

#include "grpc/health/v1/health.pb.h"

namespace canopy::server {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr Admission::Limits kHealthLimits = {.calls = 2048,
                                             .request_bytes = kMaxRequestBytes,
                                             .reply_bytes = 0,
                                             .patience = absl::Milliseconds(500)};

}  // namespace

class HealthService::HealthCall final : public Reactor {
 public:
  HealthCall(grpc::GenericCallbackServerContext& context, HealthService& service, bool watch)
      : Reactor(context, service.admission_), service_(service), watch_(watch) {}

  void Start() {
    // Each connection counts as a caller.
    if (const absl::Status status = Enter(peer()); !status.ok()) return End(status);
    if (admission().BeginRead(*this)) return OnTurn();
    // Rather than queue behind strangers' requests, answer for the whole server.
    if (admission().StopWaiting(*this)) Advance();
  }

  // Takes the call's next step. Only one thread at a time has the call to do so.
  void Advance() {
    HealthCheckResponse response;
    bool over = false;
    {
      absl::MutexLock lock(service_.mutex_);
      response.set_status(!known_ ? HealthCheckResponse::SERVICE_UNKNOWN
                          : service_.serving_ && service_.alive_()
                              ? HealthCheckResponse::SERVING
                              : HealthCheckResponse::NOT_SERVING);
      if (response.status() == sent_) {
        over = service_.closed_ || cancelled();
        if (!over) {
          service_.waiting_.insert(this);
          return;
        }
      }
    }
    if (over) return End(absl::UnavailableError("the server is stopping"));
    if (!watch_ && !known_) return End(absl::NotFoundError("unknown service"));
    sent_ = response.status();
    watch_ ? Send(Buffer(response)) : SendLast(Buffer(response));
  }

 private:
  void OnMessage(bool ok) override {
    HealthCheckRequest request;
    if (!ok || !TakeSmallMessage(request)) {
      return End(absl::InvalidArgumentError("not a valid HealthCheckRequest"));
    }
    known_ = request.service().empty() || std::ranges::count(service_.services_, request.service());
    Advance();
  }

  void OnSent(bool ok) override { ok ? Advance() : End(absl::CancelledError()); }

  void OnCancel() override {
    Reactor::OnCancel();
    {
      absl::MutexLock lock(service_.mutex_);
      if (service_.waiting_.erase(this) == 0) return;
    }
    End(absl::CancelledError());
  }

  HealthService& service_;
  const bool watch_;
  bool known_ = true;
  HealthCheckResponse::ServingStatus sent_ = HealthCheckResponse::UNKNOWN;
};

HealthService::HealthService(std::vector<std::string> services, std::function<bool()> alive)
    : services_(std::move(services)), alive_(std::move(alive)), admission_(kHealthLimits) {}

grpc::ServerGenericBidiReactor* HealthService::Start(grpc::GenericCallbackServerContext& context) {
  const bool watch = context.method() == "/grpc.health.v1.Health/Watch";
  if (!watch && context.method() != "/grpc.health.v1.Health/Check") return nullptr;
  auto* call = new HealthCall(context, *this, watch);
  call->Start();
  return call;
}

void HealthService::SetNotServing() {
  absl::flat_hash_set<HealthCall*> calls;
  {
    absl::MutexLock lock(mutex_);
    serving_ = false;
    calls.swap(waiting_);
  }
  for (HealthCall* call : calls) call->Advance();
}

void HealthService::Close() {
  {
    absl::MutexLock lock(mutex_);
    closed_ = true;
  }
  SetNotServing();
}

}  // namespace canopy::server
