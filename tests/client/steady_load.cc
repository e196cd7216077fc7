// Keeps single calls and batches going through the C++ client until SIGTERM, and has OpenSSL check
// every signature. Prints a line for each call that ends; exits with 1 at the first that fails.
// Usage: CANOPY_TOKEN=... steady_load HOST:PORT...
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/client.h"
#include "loadtest/openssl_key.h"

namespace canopy::client {
namespace {

using slhdsa::AsBytes;

constexpr int kSingleThreads = 10;  // Enough for some calls to be coalesced.
constexpr size_t kBatchItems = 70;  // Several replies, so that a batch can break between them.

std::atomic<bool> stopping = false;

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  absl::FPrintF(stderr, "failure: %s\n", result.status().ToString());
  _exit(1);
}

void Load(Client& client, const loadtest::OpenSslKey& key, int thread, size_t items) {
  for (int call = 0; !stopping; ++call) {
    std::vector<Payload> payloads(items);
    for (size_t i = 0; i < items; ++i) payloads[i].data = absl::StrCat(thread, " ", call, " ", i);
    const Results<Signature> results =
        items == 1 ? Results<Signature>{client.Sign(payloads[0])} : client.SignBatch(payloads);
    for (size_t i = 0; i < items; ++i) {
      if (!key.Verify({AsBytes(payloads[i].data)}, AsBytes(OrExit(results.at(i)).bytes))) {
        OrExit<Signature>(absl::DataLossError("wrong signature"));
      }
    }
    absl::FPrintF(stderr, "%s\n", items == 1 ? "single" : "batch");
  }
}

void Run(const Options& options) {
  const std::unique_ptr<Client> client = OrExit(Client::Create(options));
  const PublicKey wire = OrExit(client->GetPublicKey("default"));
  const slhdsa::ParameterSet& set = *OrExit(slhdsa::FindParameterSet(wire.parameter_set));
  const auto key = OrExit(
      loadtest::OpenSslKey::From(OrExit(slhdsa::PublicKey::FromRaw(set, AsBytes(wire.raw)))));
  std::vector<std::jthread> threads(kSingleThreads + 1);
  for (int i = 0; std::jthread& thread : threads) {
    thread = std::jthread(Load, std::ref(*client), key, i, i < kSingleThreads ? 1 : kBatchItems);
    ++i;
  }
}

}  // namespace
}  // namespace canopy::client

int main(int argc, char** argv) {
  const char* token = std::getenv("CANOPY_TOKEN");
  (void)std::signal(SIGTERM, [](int) { canopy::client::stopping = true; });
  canopy::client::Run(
      {.connection = {.servers = {argv + 1, argv + argc}, .token = token != nullptr ? token : ""}});
}
