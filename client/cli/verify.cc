#include <functional>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/file_run.h"
#include "client/cli/offline.h"
#include "client/cli/payloads.h"

namespace canopy::cli {
namespace {

using client::SignedPayload;
using client::Verdict;

// Pure mode, and the default hash of each parameter set with signatures of this size. Empty if
// there is no such set.
std::set<const slhdsa::PreHash*> UsualModes(size_t signature_bytes) {
  std::set<const slhdsa::PreHash*> hashes;
  for (const slhdsa::ParameterSet& set : slhdsa::kParameterSets) {
    if (set.signature_bytes() == signature_bytes) {
      hashes.insert({nullptr, &slhdsa::OidPreHash(set)});
    }
  }
  return hashes;
}

Outcome Bad(const Input& input, std::string_view why) {
  return {ExitCode::kBadSignature,
          absl::StrCat(Printable(input.path), ": BAD signature: ", why),
          {{"valid", false}, {"reason", std::string(why)}}};
}

struct Verifier {
  const VerifyFlags& flags;
  const Mode& mode;
  std::function<client::Results<Verdict>(std::vector<SignedPayload>)> check;
  std::function<absl::Status(const absl::Status&)> explain = std::identity();

  Outcome Good(const Verdict& verdict, const slhdsa::PreHash* hash) const {
    Outcome outcome =
        Success(flags.public_key.empty() ? flags.key : flags.public_key, verdict.version, hash);
    outcome.fields.insert(outcome.fields.begin(), {"valid", true});
    return outcome;
  }

  // Looks for the mode in which a signature that failed in `mode` is valid.
  Outcome Diagnose(const Input& input, const std::string& signature) const {
    const std::set<const slhdsa::PreHash*> modes = UsualModes(signature.size());
    if (modes.empty()) {
      return Bad(input, absl::StrCat(Printable(input.signature_path),
                                     " is not the size of an SLH-DSA signature. It may be cut "
                                     "short, or encoded as text."));
    }
    const bool rereadable = input.info.regular && input.path != kStandardStream;
    for (const slhdsa::PreHash* hash : modes) {
      if (hash == mode.hash || !rereadable) continue;
      std::atomic<uint64_t> uncounted = 0;
      auto payload = ReadPayload(input, {.hash = hash, .context = mode.context}, uncounted);
      if (!payload.ok()) continue;
      const absl::StatusOr<Verdict> verdict = check({{*std::move(payload), signature}}).front();
      if (!verdict.ok() || !verdict->valid) continue;
      if (hash == nullptr) return Bad(input, "it was made in pure mode. Leave out --prehash.");
      if (mode.hash == nullptr) return Bad(input, "it was made in pre-hash mode. Give --prehash.");
      // An older version of the key may be of another parameter set, with another default hash.
      if (flags.hash.empty() && flags.public_key.empty()) return Good(*verdict, hash);
      return Bad(input, absl::StrCat("it was made with --hash ", hash->name, "."));
    }
    return Bad(input,
               absl::StrCat("the file has changed, or was signed with another key, --context",
                            rereadable ? "" : ", --prehash", " or --hash."));
  }

  absl::StatusOr<SignedPayload> Read(const Input& input, std::atomic<uint64_t>& bytes_read) const {
    absl::StatusOr<std::string> signature = ReadSignature(input.signature_path);
    if (absl::IsNotFound(signature.status()) && flags.signature.empty()) {
      return absl::NotFoundError(absl::StrCat(
          Printable(input.path),
          input.path.ends_with(kSignatureSuffix)
              ? ": this is a signature. Verify the file that it signs, which should be beside it."
              : ": has no .sig file beside it. Sign it, or give --signature."));
    }
    ABSL_RETURN_IF_ERROR(signature.status());
    ABSL_ASSIGN_OR_RETURN(client::Payload payload, ReadPayload(input, mode, bytes_read));
    return SignedPayload{std::move(payload), *std::move(signature)};
  }

  absl::StatusOr<std::vector<Outcome>> operator()(std::span<const Input> inputs,
                                                  std::atomic<uint64_t>& bytes_read) const {
    std::vector<Outcome> outcomes(inputs.size());
    std::vector<std::pair<size_t, std::string>> readable;  // With their signatures.
    std::vector<SignedPayload> items;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (auto item = Read(inputs[i], bytes_read); item.ok()) {
        readable.emplace_back(i, item->signature);
        items.push_back(*std::move(item));
      } else {
        outcomes[i] = Outcome::Error(item.status());
      }
    }
    const client::Results<Verdict> verdicts = check(std::move(items));
    for (size_t i = 0; i < readable.size(); ++i) {
      const auto& [index, signature] = readable[i];
      const absl::StatusOr<Verdict>& verdict = verdicts[i];
      if (EndsCommand(verdict.status())) return explain(verdict.status());
      if (!verdict.ok()) {
        outcomes[index] = Outcome::Error(ExplainRefusal(inputs[index], mode, verdict.status()));
      } else {
        outcomes[index] =
            verdict->valid ? Good(*verdict, mode.hash) : Diagnose(inputs[index], signature);
      }
    }
    return outcomes;
  }
};

}  // namespace

absl::StatusOr<ExitCode> Verify(const ServiceFlags& service_flags, const VerifyFlags& flags) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Input> inputs, ListInputs(flags.paths, flags.signature));
  DropSignatures(inputs);
  if (inputs.front().path == kStandardStream && inputs.front().signature_path == kStandardStream) {
    return absl::InvalidArgumentError("to verify standard input, give --signature FILE");
  }

  if (!flags.public_key.empty()) {
    ABSL_ASSIGN_OR_RETURN(const OfflineVerifier offline, OfflineVerifier::Open(flags.public_key));
    ABSL_ASSIGN_OR_RETURN(const Mode mode, ChooseMode(flags, offline.key()));
    const auto check = std::bind_front(&OfflineVerifier::Verify, &offline);
    return RunFiles(inputs, flags, "Verified", Verifier{flags, mode, check});
  }
  ABSL_ASSIGN_OR_RETURN(const Service service, Service::Connect(service_flags));
  ABSL_ASSIGN_OR_RETURN(const Mode mode, ChooseMode(flags, service));
  const auto check = [&](std::vector<SignedPayload> items) {
    return service.client().VerifyBatch(std::move(items), {flags.key, flags.version});
  };
  const auto explain = std::bind_front(&Service::Explain, &service);
  return RunFiles(inputs, flags, "Verified", Verifier{flags, mode, check, explain});
}

}  // namespace canopy::cli
