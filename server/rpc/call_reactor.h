// A call's way to its handler and back: authenticate, admit, read, measure, parse; audit, send.
#pragma once

#include <cstddef>

#include "server/access/audit_log.h"
#include "server/access/callers.h"
#include "server/batch/batcher.h"
#include "server/batch/thread_pool.h"
#include "server/monitor/metrics.h"
#include "server/rpc/reactor.h"

namespace canopy::server {

// A method, and everything that serving it takes. It outlives its calls.
struct Route {
  Method method;
  MethodMetrics metrics;
  const Callers* callers;
  Admission* admission;
  AuditLog* audit;  // May be null.
  ThreadPool* pool;
  Executor executor;
  size_t max_items;
  bool client_certificates;
};

grpc::ServerGenericBidiReactor* StartCall(grpc::GenericCallbackServerContext& context,
                                          const Route& route);

}  // namespace canopy::server
