// canopy-bench: times the engines alone, beside OpenSSL.
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "cpu/cpu_backend.h"
#include "gpu/gpu_backend.h"
#include "loadtest/bench/suite.h"
#include "slhdsa/keys.h"

namespace canopy::loadtest {
namespace {

struct Arguments {
  BenchPlan plan;
  std::vector<std::string> backends;
  std::vector<std::string> sets = {"SHA2-128f"};
  cpu::Options cpu;
  gpu::Options gpu;
  bool json = false;
};

// Takes the names in `values`, and nothing else.
template <typename T>
CLI::Option* Named(CLI::Option* option, const std::map<std::string, T>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const auto& [name, value] : values) names.push_back(name);
  return option->transform(CLI::Transformer(values).description(""))
      ->transform(CLI::IsMember(names))
      ->type_name("TEXT");
}

void AddOptions(CLI::App& app, Arguments& arguments) {
  using engine::Operation;
  BenchPlan& plan = arguments.plan;
  app.option_defaults()->delimiter(',');
  app.add_option("--backend", arguments.backends, "[gpu if there is one; else cpu,openssl]")
      ->check(CLI::IsMember({"gpu", "cpu", "openssl"}));
  app.add_option("--parameter-set", arguments.sets, "Names, or all [SHA2-128f]");
  Named<Operation>(
      app.add_option("--operation", plan.operations, "[all three]"),
      {{"sign", Operation::kSign}, {"verify", Operation::kVerify}, {"keygen", Operation::kRoots}});
  app.add_option("--passes", plan.passes, "[1,2]")->check(CLI::Range(1, 2));
  app.add_option("--cache", plan.cache, "Sign with the tree cache built [false,true]");
  app.add_option("--cache-bytes", plan.cache_bytes,
                 "Its size, such as 64MiB; several keys share it [the default for one key]")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""));
  app.add_option("--keys", plan.keys, "Keys that a batch mixes [1, and 100 for SHA2-128f]")
      ->check(CLI::Range(1, 100'000));
  app.add_option("--batch", plan.batches, "Items in a call; 0 is the engine's choice [0,1]")
      ->check(CLI::Range(0, 65'536));
  app.add_option("--callers", plan.callers, "Calls at once [enough; 1 for a batch of 1]")
      ->check(CLI::Range(1, 256));
  app.add_option("--seconds", plan.timing.seconds, "The length of a run [1]")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("--runs", plan.timing.runs, "A figure is the median of so many [3]")
      ->check(CLI::Range(1, 1000));
  app.add_option("--threads", arguments.cpu.threads, "For cpu and openssl [one for each core]")
      ->check(CLI::Range(1, 1024));
  Named<cpu::Simd>(app.add_option("--simd", arguments.cpu.simd, "For cpu [the widest]"),
                   {{"avx512", cpu::Simd::kAvx512},
                    {"avx2", cpu::Simd::kAvx2},
                    {"baseline", cpu::Simd::kBaseline}});
  app.add_option("--device", arguments.gpu.device, "For gpu [0]");
  app.add_option("--profile", arguments.gpu.profile, "For gpu: a file from canopyd tune")
      ->check(CLI::ExistingFile)
      ->delimiter('\0');
  app.add_flag("--techniques", plan.techniques, "For gpu: also with each technique switched off");
  app.add_flag("--json", arguments.json, "One JSON object a line");
}

absl::Status Run(Arguments arguments) {
  for (const std::string& name : arguments.sets) {
    if (name == "all") {
      for (const auto& set : slhdsa::kParameterSets) arguments.plan.sets.push_back(&set);
    } else {
      ABSL_ASSIGN_OR_RETURN(arguments.plan.sets.emplace_back(), slhdsa::FindParameterSet(name));
    }
  }
  if (arguments.backends.empty()) {
    arguments.backends = {"gpu"};
    if (!gpu::CountDevices().ok()) arguments.backends = {"cpu", "openssl"};
  }
  if (arguments.cpu.threads == 0) arguments.cpu.threads = cpu::UsableCores();
  arguments.gpu.log = [](std::string_view line) { std::cerr << line << '\n'; };

  BenchReport report(std::cout, arguments.json);
  if (absl::c_linear_search(arguments.backends, "openssl")) {
    ABSL_RETURN_IF_ERROR(BenchOpenSsl(arguments.cpu.threads, arguments.plan, report));
  }
  if (absl::c_linear_search(arguments.backends, "cpu")) {
    ABSL_RETURN_IF_ERROR(BenchCpu(arguments.cpu, arguments.plan, report));
  }
  if (absl::c_linear_search(arguments.backends, "gpu")) {
    ABSL_RETURN_IF_ERROR(BenchGpu(arguments.gpu, arguments.plan, report));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace canopy::loadtest

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  CLI::App app("Times Canopy's engines, host memory to host memory. Lists take commas.");
  canopy::loadtest::Arguments arguments;
  canopy::loadtest::AddOptions(app, arguments);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = canopy::loadtest::Run(std::move(arguments));
  if (!status.ok()) std::cerr << "canopy-bench: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
