#include "server/cli/serve_flags.h"

#include <cstdlib>
#include <sstream>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/data_folder.h"
#include "common/files.h"
#include "common/options.h"

namespace canopy::server {
namespace {

constexpr size_t kMaxConfigBytes = size_t{1} << 20;

// Adds options under a heading, each with its variable.
class Group {
 public:
  Group(CLI::App& app, std::string heading) : app_(app), heading_(std::move(heading)) {}

  template <typename T>
  CLI::Option* Add(const std::string& name, T& value, const std::string& help) {
    return Register(name, app_.add_option("--" + name, value, help))->capture_default_str();
  }

  CLI::Option* AddPath(const std::string& name, std::filesystem::path& value,
                       const std::string& help) {
    const auto set = [&value](const std::string& text) { value = text; };
    return Register(name, app_.add_option_function<std::string>("--" + name, set, help))
        ->type_name("PATH")
        ->default_str(value.string());
  }

  CLI::Option* AddCount(const std::string& name, auto& value, const std::string& help) {
    return Add(name, value, help)->check(CLI::Range(1, 1'000'000).description(""));
  }

  CLI::Option* AddSize(const std::string& name, auto& value, const std::string& help) {
    const auto check = [](const std::string& text) -> std::string {
      return text.starts_with('-') ? "a size cannot be negative" : "";
    };
    // Transforms run last to first.
    return Add(name, value, help)
        ->transform(CLI::Range(int64_t{0}, int64_t{1} << 50).description(""))
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->transform(CLI::Validator(check, ""))
        ->type_name("SIZE");
  }

  CLI::Option* AddDuration(const std::string& name, absl::Duration& value, absl::Duration least,
                           const std::string& help) {
    constexpr absl::Duration kMost = absl::Hours(480);  // gRPC takes milliseconds as an int.
    return Register(name, common::AddDurationOption(app_, "--" + name, value, least, kMost, help))
        ->default_str(absl::FormatDuration(value));
  }

 private:
  CLI::Option* Register(const std::string& name, CLI::Option* option) {
    const std::string variable = absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}});
    return option->group(heading_)->envname("CANOPY_" + variable);
  }

  CLI::App& app_;
  const std::string heading_;
};

void AddFiles(Group group, ServeOptions& o) {
  group.AddPath("data", o.data, "The data folder");
  group.AddPath("keys", o.keys, "The key folder, if not DATA/keys");
  group.AddPath("token-file", o.token_file, "The owner's token, if not DATA/token");
  group.AddPath("callers", o.callers, "The other callers, if not DATA/callers.yaml");
  group.AddPath("passphrase-file", o.passphrase_file, "The passphrase of encrypted keys");
  group.AddDuration("reload-interval", o.reload_interval, absl::Milliseconds(1),
                    "How often to look for changed files");
  group.AddPath("audit-log", o.audit_log, "Write a JSON line for each call here");
  group.Add("audit-sync", o.audit_sync, "Wait until each line is on the disk")->default_str("true");
}

void AddNetwork(Group group, ServeOptions& o) {
  group.Add("listen", o.listen, "For gRPC; any address but loopback requires TLS")
      ->type_name("HOST:PORT");
  group.Add("metrics-listen", o.metrics_listen, "For metrics and probes")->type_name("HOST:PORT");
  group.AddPath("tls-cert", o.tls_cert, "The server's certificate chain");
  group.AddPath("tls-key", o.tls_key, "The certificate's private key");
  group.AddPath("client-ca", o.client_ca, "Accept client certificates from these CAs");
  group.AddCount("max-connections", o.max_connections, "Close further connections");
  group.AddDuration("max-connection-age", o.max_connection_age, absl::Milliseconds(100),
                    "Then tell the client to reconnect");
}

void AddEngines(Group group, ServeOptions& o) {
  group.Add("backend", o.backend, "What signs")->check(CLI::IsMember({"auto", "gpu", "cpu"}));
  group.Add("devices", o.devices, "CUDA devices, such as 0,1")
      ->delimiter(',')
      ->check(CLI::Range(0, 255).description(""))
      ->default_str("all");
  group.Add("passes", o.passes, "With 2, a signature leaves only if two computations agree")
      ->check(CLI::Range(1, 2));
  group.Add("cpu-threads", o.cpu_threads, "Threads of the CPU engine; 0 is one for each core")
      ->check(CLI::Range(0, 1024).description(""));
  group.AddSize("cache-size", o.cache_size, "Each engine's tree cache; 0 turns it off");
  group.AddSize("cache-size-per-key", o.cache_size_per_key, "The most of it that one key gets");
  group.AddPath("tuning-profile", o.tuning_profile, "From `canopyd tune`, if not DATA/tuning.json");
}

void AddLimits(Group group, ServeOptions& o) {
  const auto positive = CLI::PositiveNumber;
  group.AddSize("max-message-size", o.max_message_size, "The longest message in pure mode");
  group.AddCount("max-batch-items", o.max_batch_items, "Items in one call");
  group.AddDuration("max-queue-delay", o.max_queue_delay, absl::Milliseconds(1),
                    "Refuse calls when this much work is queued");
  group.AddCount("max-calls", o.max_calls, "Calls in progress");
  group.AddSize("max-request-memory", o.max_request_memory, "For requests being read or served")
      ->check(positive.description(""));
  group.AddSize("max-reply-memory", o.max_reply_memory, "For batch results not yet read");
}

void AddStopping(Group group, ServeOptions& o) {
  group.AddDuration("shutdown-delay", o.shutdown_delay, absl::ZeroDuration(),
                    "After SIGTERM, keep serving this long");
  group.AddDuration("shutdown-timeout", o.shutdown_timeout, absl::ZeroDuration(),
                    "Then wait at most this long for accepted calls");
  group.Add("log-level", o.log_level, "The least important lines to log")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
}

}  // namespace

CLI::App& AddServeCommand(CLI::App& app, ServeOptions& options) {
  CLI::App& serve = *app.add_subcommand("serve", "Serve signing requests over gRPC");
  serve.allow_config_extras(CLI::config_extras_mode::error);
  serve.add_option("--config", "A TOML file of these options; flags and variables override it")
      ->type_name("PATH")
      ->envname("CANOPY_CONFIG")
      ->configurable(false);
  options.data = common::DefaultDataFolder();
  AddFiles({serve, "Files"}, options);
  AddNetwork({serve, "Network"}, options);
  AddEngines({serve, "Engines"}, options);
  AddLimits({serve, "Limits"}, options);
  AddStopping({serve, "Stopping and logging"}, options);
  return serve;
}

void ReadVariablesAndConfigFile(CLI::App& serve) {
  // CLI11 has passed over any variable whose value is bad, and that must be an error.
  for (CLI::Option* option : serve.get_options()) {
    const char* value = std::getenv(option->get_envname().c_str());
    if (!option->empty() || value == nullptr || *value == '\0') continue;
    option->add_result(value)->run_callback();
  }

  // Its own config option would put the file before the variables.
  const CLI::Option& config = *serve.get_option("--config");
  if (config.empty()) return;
  const auto contents = common::ReadFile(config.as<std::string>(), kMaxConfigBytes);
  if (!contents.ok()) throw CLI::FileError(std::string(contents.status().message()));
  std::istringstream text(
      std::string(absl::StripPrefix(slhdsa::AsText(*contents), "\xef\xbb\xbf")));
  serve.parse_from_stream(text);
}

}  // namespace canopy::server
