#include "client/connection_flags.h"

#include <algorithm>
#include <cstdlib>

#include "CLI/CLI.hpp"
#include "absl/status/status_macros.h"
#include "client/channel.h"
#include "common/data_folder.h"
#include "common/files.h"

namespace canopy::client {
namespace {

absl::StatusOr<std::string> ToText(const absl::StatusOr<slhdsa::SecretBytes>& contents) {
  if (!contents.ok()) return contents.status();
  return std::string(slhdsa::AsText(*contents));
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  constexpr size_t kMaxBytes = size_t{4} << 20;
  if (path.empty()) return "";
  ABSL_ASSIGN_OR_RETURN(std::string pem, ToText(common::ReadFile(path, kMaxBytes)));
  // To a Connection, empty would mean that the option was not given.
  if (pem.empty()) return common::InFile(path, absl::InvalidArgumentError("the file is empty"));
  return pem;
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

absl::StatusOr<std::string> FindToken(const ConnectionFlags& flags) {
  if (!flags.token_file.empty()) return ToText(common::ReadTokenFile(flags.token_file));
  if (std::string token = Variable("CANOPY_TOKEN"); !token.empty()) return token;
  if (!flags.cert.empty()) return "";
  if (!flags.data.empty()) {
    return ToText(common::ReadTokenFile(common::DataFolder{flags.data}.token()));
  }
  if (!std::ranges::all_of(flags.servers, IsLoopback)) return "";
  common::DataFolder folder = {Variable("CANOPY_DATA")};
  if (folder.root.empty()) folder.root = common::DefaultDataFolder();
  absl::StatusOr<std::string> token = ToText(common::ReadTokenFile(folder.token()));
  return absl::IsNotFound(token.status()) ? "" : token;
}

}  // namespace

void ConnectionFlags::AddTo(CLI::App& app) {
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->type_name(type)->group(kGroup);
  };
  add("-s,--server", servers, "HOST:PORT", "The server; several, with commas, take turns")
      ->envname("CANOPY_SERVER")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->default_str(servers.front());
  add("--data", data, "DIR", "The server's data folder, to take the token from");
  add("--token-file", token_file, "FILE", "A file with the token; or set CANOPY_TOKEN to the token")
      ->envname("CANOPY_TOKEN_FILE");
  add("--ca", ca, "FILE", "Trust this CA for the server, in place of the system's")
      ->envname("CANOPY_CA");
  add("--cert", cert, "FILE", "A client certificate")->envname("CANOPY_CERT");
  add("--cert-key", cert_key, "FILE", "Its private key")->envname("CANOPY_CERT_KEY");
  add("--server-name", server_name, "NAME", "The name in the server's certificate, if not HOST")
      ->envname("CANOPY_SERVER_NAME");
  CLI::Option* tls_flag = app.add_flag("--tls", tls, "Use TLS on loopback too")->group(kGroup);
  app.add_flag("--plaintext", plaintext, "Use no TLS anywhere; the token travels in the clear")
      ->excludes(tls_flag)
      ->group(kGroup);
}

absl::StatusOr<Connection> ConnectionFlags::Resolve() const {
  Connection connection = {.servers = servers, .server_name = server_name};
  if (tls) connection.transport = Transport::kTls;
  if (plaintext) connection.transport = Transport::kPlaintext;
  ABSL_ASSIGN_OR_RETURN(connection.token, FindToken(*this));
  ABSL_ASSIGN_OR_RETURN(connection.ca_pem, ReadPem(ca));
  ABSL_ASSIGN_OR_RETURN(connection.certificate_pem, ReadPem(cert));
  ABSL_ASSIGN_OR_RETURN(connection.private_key_pem, ReadPem(cert_key));
  return connection;
}

}  // namespace canopy::client
