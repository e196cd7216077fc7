// Signs one message and then a batch, and has the server verify them.
// Usage: CANOPY_TOKEN=... sign_receipts HOST:PORT...
#include <canopy/client.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/time/clock.h"

namespace {

using canopy::client::Client;
using canopy::client::Payload;

absl::Status Run(Client& client) {
  const Payload hello = {.data = "hello"};
  const auto signature = client.Sign(hello);
  if (!signature.ok()) return signature.status();
  const auto verdict = client.Verify({hello, signature->bytes});
  if (!verdict.ok()) return verdict.status();
  std::cout << "hello: " << signature->bytes.size() << " bytes, "
            << (verdict->valid ? "valid" : "not valid") << '\n';

  std::vector<Payload> receipts;
  for (const char* text : {"receipt 1", "receipt 2", "receipt 3"}) {
    receipts.push_back({.data = text, .context = "receipts"});
  }
  const auto results = client.SignBatch(receipts, {.deadline = absl::Now() + absl::Minutes(1)});
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].ok()) return results[i].status();
    std::cout << receipts[i].data << ": signed by version " << results[i]->version << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  canopy::client::Options options;
  if (argc > 1) options.connection.servers.assign(argv + 1, argv + argc);
  if (const char* token = std::getenv("CANOPY_TOKEN")) options.connection.token = token;
  const auto client = Client::Create(options);
  const absl::Status status = client.ok() ? Run(**client) : client.status();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
