#include "server/reload/reloader.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace canopy::server {
namespace {

using Messages = absl::flat_hash_set<std::string>;

// Returns the errors that stand now.
Messages Report(std::string_view kind, const ReloadOutcome& outcome, const Messages& known,
                const ReloadEvents& events) {
  Messages errors;
  for (const absl::Status& error : outcome.errors) {
    errors.emplace(error.message());
    if (events.on_error && !known.contains(error.message())) events.on_error(kind, error);
  }
  if (events.on_change && !outcome.change.empty()) events.on_change(kind, outcome.change);
  if (events.on_reloaded) events.on_reloaded(kind, outcome.errors.size());
  return errors;
}

}  // namespace

Reloader::Reloader(std::vector<Reloadable*> sources, absl::Duration interval, ReloadEvents events)
    : thread_(&Reloader::Run, this, std::move(sources), interval, std::move(events)) {}

Reloader::~Reloader() {
  stop_.Notify();
  thread_.join();
}

void Reloader::Run(const std::vector<Reloadable*>& sources, absl::Duration interval,
                   const ReloadEvents& events) {
  // Lets a writer finish: an editor that deletes before it writes, or a certificate before its key.
  const absl::Duration settle = std::min(interval, absl::Milliseconds(200));
  absl::flat_hash_map<Reloadable*, Messages> errors;
  while (!stop_.WaitForNotificationWithTimeout(interval)) {
    for (Reloadable* source : sources) {
      if (!source->Stale()) continue;
      if (stop_.WaitForNotificationWithTimeout(settle)) return;
      Messages& known = errors[source];
      known = Report(source->kind(), source->Reload(), known, events);
    }
  }
}

}  // namespace canopy::server
