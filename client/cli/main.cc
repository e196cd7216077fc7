// `canopy`: its options, and its exit code.
#include <cstdio>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"

namespace canopy::cli {
namespace {

void AddServiceFlags(CLI::App& app, ServiceFlags& flags) {
  flags.connection.AddTo(app);
  const auto add_seconds = [&](const char* name, double& value, const char* help) {
    app.add_option(name, value, help)
        ->check(CLI::NonNegativeNumber.description(""))
        ->type_name("SECONDS")
        ->capture_default_str()
        ->group(client::ConnectionFlags::kGroup);
  };
  add_seconds("--timeout", flags.timeout_seconds, "How long to wait for the next result");
  add_seconds("--wait", flags.wait_seconds, "How long to wait for a server that is not there yet");
}

// Connection options belong to `app`, so they may stand before or after the command.
CLI::App& AddCommand(CLI::App& app, const char* name, const char* help) {
  CLI::App& command = *app.add_subcommand(name, help)->fallthrough();
  command.footer("`canopy --help` lists the options that choose the server and the token.");
  return command;
}

void AddKeyFlags(CLI::App& command, KeyFlags& flags, const char* key_names) {
  command.add_option(key_names, flags.key, "The server's key")
      ->type_name("NAME")
      ->capture_default_str();
  command.add_option("--version", flags.version, "One version of that key")->type_name("N");
}

void AddFileFlags(CLI::App& command, FileFlags& flags) {
  command.add_option("FILE", flags.paths, "Files, folders, or - for standard input")
      ->type_name("")
      ->required();
  AddKeyFlags(command, flags, "-k,--key");
  command.add_option("--context", flags.context, "Text that the signature also covers");
  command.add_flag("--prehash", flags.prehash, "Hash each file here, whatever its size");
  command.add_option("--hash", flags.hash, "--prehash with this hash, not the key's usual one")
      ->type_name("NAME");
  command.add_flag("--json", flags.json, "Print a JSON line for each file");
  command.add_flag("-q,--quiet", flags.quiet, "Print no summary");
}

CLI::App& AddSign(CLI::App& app, SignFlags& flags) {
  CLI::App& command = AddCommand(app, "sign", "Sign files, writing FILE.sig beside each");
  AddFileFlags(command, flags);
  command
      .add_option("-o,--output", flags.signature, "Write the signature here; - is standard output")
      ->type_name("FILE");
  command.add_flag("--deterministic", flags.deterministic, "Same file, same signature");
  command.add_flag("-f,--force", flags.force,
                   "Replace a FILE.sig that is not an SLH-DSA signature");
  return command;
}

CLI::App& AddVerify(CLI::App& app, VerifyFlags& flags) {
  CLI::App& command = AddCommand(app, "verify", "Check files against their FILE.sig");
  AddFileFlags(command, flags);
  command
      .add_option("--signature", flags.signature, "Read the signature here; - is standard input")
      ->type_name("FILE");
  command
      .add_option("--public-key", flags.public_key,
                  "Verify offline, with this PEM or DER key or certificate")
      ->check(CLI::ExistingFile.description(""))
      ->type_name("FILE")
      ->excludes("--key", "--version");
  return command;
}

CLI::App& AddPubkey(CLI::App& app, PubkeyFlags& flags) {
  CLI::App& command = AddCommand(app, "pubkey", "Print a public key");
  AddKeyFlags(command, flags, "KEY,-k,--key");
  command.add_option("--format", flags.format, "Its encoding")
      ->check(CLI::IsMember({"pem", "der", "raw"}))
      ->capture_default_str();
  command.add_flag("--json", flags.json, "Print it as a JSON line")->excludes("--format");
  return command;
}

absl::StatusOr<ExitCode> Run(int argc, char** argv) {
  CLI::App app("Signs and verifies files with a Canopy server.", "canopy");
  app.footer("Exit codes: 0 success, 1 a bad signature, 2 an error.");
  app.set_version_flag("-V,--version", "canopy " CANOPY_VERSION);
  app.require_subcommand(0, 1);
  ServiceFlags service;
  SignFlags sign_flags;
  VerifyFlags verify_flags;
  PubkeyFlags pubkey_flags;
  bool keys_json = false;
  AddServiceFlags(app, service);
  const CLI::App& sign = AddSign(app, sign_flags);
  const CLI::App& verify = AddVerify(app, verify_flags);
  const CLI::App& pubkey = AddPubkey(app, pubkey_flags);
  CLI::App& keys = AddCommand(app, "keys", "List the keys that you may use");
  keys.add_flag("--json", keys_json, "Print a JSON line for each version");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitCode::kSuccess : ExitCode::kError;
  }

  if (sign.parsed()) return Sign(service, sign_flags);
  if (verify.parsed()) return Verify(service, verify_flags);
  if (pubkey.parsed()) return Pubkey(service, pubkey_flags);
  if (keys.parsed()) return Keys(service, keys_json);
  absl::FPrintF(stderr, "%s", app.help());
  return ExitCode::kError;
}

}  // namespace
}  // namespace canopy::cli

int main(int argc, char** argv) {
  using canopy::cli::ExitCode;
  // gRPC logs each failed handshake; the error that ends the command says it once.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);

  absl::StatusOr<ExitCode> code = canopy::cli::Run(argc, argv);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    code = absl::DataLossError("cannot write to standard output");
  }
  if (!code.ok()) absl::FPrintF(stderr, "canopy: %s\n", code.status().message());
  return static_cast<int>(code.value_or(ExitCode::kError));
}
