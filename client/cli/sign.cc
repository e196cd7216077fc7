#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/file_run.h"
#include "client/cli/payloads.h"
#include "client/cli/signature_files.h"

namespace canopy::cli {
namespace {

struct Signer {
  const Service& service;
  const SignFlags& flags;
  const Mode& mode;
  const SignatureWriter& writer;

  Outcome Save(const Input& input, const client::Signature& signature) const {
    Outcome outcome = Success(flags.key, signature.version, mode.hash);
    if (input.signature_path != kStandardStream) {
      const absl::Status written = writer.Write(input.signature_path, signature.bytes);
      if (!written.ok()) return Outcome::Error(written);
      outcome.fields.emplace_back("signature_file", input.signature_path);
    } else if (flags.json) {
      outcome.fields.emplace_back("signature", absl::Base64Escape(signature.bytes));
    } else {
      absl::PrintF("%s", signature.bytes);
    }
    return outcome;
  }

  absl::StatusOr<std::vector<Outcome>> operator()(std::span<const Input> inputs,
                                                  std::atomic<uint64_t>& bytes_read) const {
    std::vector<Outcome> outcomes(inputs.size());
    std::vector<size_t> readable;
    std::vector<client::Payload> payloads;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (auto payload = ReadPayload(inputs[i], mode, bytes_read); payload.ok()) {
        readable.push_back(i);
        payloads.push_back(*std::move(payload));
      } else {
        outcomes[i] = Outcome::Error(payload.status());
      }
    }
    const client::Results<client::Signature> signatures = service.client().SignBatch(
        std::move(payloads), {flags.key, flags.version, flags.deterministic});
    for (const auto& signature : signatures) {
      if (EndsCommand(signature.status())) return service.Explain(signature.status());
    }
    for (size_t i = 0; i < readable.size(); ++i) {
      const Input& input = inputs[readable[i]];
      outcomes[readable[i]] =
          signatures[i].ok() ? Save(input, *signatures[i])
                             : Outcome::Error(ExplainRefusal(input, mode, signatures[i].status()));
    }
    return outcomes;
  }
};

}  // namespace

absl::StatusOr<ExitCode> Sign(const ServiceFlags& service_flags, const SignFlags& flags) {
  const SignatureWriter writer;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Input> inputs, ListInputs(flags.paths, flags.signature));
  ABSL_RETURN_IF_ERROR(CheckDestinations(inputs, flags.force));
  if (inputs.front().signature_path == kStandardStream && !flags.json) {
    ABSL_RETURN_IF_ERROR(CheckBinaryOutput("give --output FILE or --json"));
  }
  ABSL_ASSIGN_OR_RETURN(const Service service, Service::Connect(service_flags));
  ABSL_ASSIGN_OR_RETURN(const Mode mode, ChooseMode(flags, service));
  return RunFiles(inputs, flags, "Signed", Signer{service, flags, mode, writer});
}

}  // namespace canopy::cli
