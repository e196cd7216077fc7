// Keeps what was loaded from files up to date, by polling them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace canopy::server {

struct ReloadOutcome {
  std::string change;  // What is now different, for the log. Empty if nothing is.
  // One for each bad file, naming it and the cause. Its last good contents stay in use.
  std::vector<absl::Status> errors;
};

// Something loaded from files. One thread at a time calls these methods.
class Reloadable {
 public:
  virtual ~Reloadable() = default;
  virtual std::string_view kind() const = 0;  // "keys", "callers" or "tls": fit for a label.
  virtual bool Stale() = 0;                   // Whether a file may have changed. Cheap.
  virtual ReloadOutcome Reload() = 0;
};

// Runs on the reloader's thread.
struct ReloadEvents {
  std::function<void(std::string_view kind, std::string_view change)> on_change;
  // Once for each new error, however long the file stays bad.
  std::function<void(std::string_view kind, const absl::Status& error)> on_error;
  // After every reload: how many files of this kind are bad now.
  std::function<void(std::string_view kind, size_t bad_files)> on_reloaded;
};

// Ownership: borrows `sources`, which must outlive it. The destructor waits for a running reload.
class Reloader {
 public:
  Reloader(std::vector<Reloadable*> sources, absl::Duration interval, ReloadEvents events);
  ~Reloader();
  Reloader(const Reloader&) = delete;
  Reloader& operator=(const Reloader&) = delete;

 private:
  void Run(const std::vector<Reloadable*>& sources, absl::Duration interval,
           const ReloadEvents& events);

  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace canopy::server
