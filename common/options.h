// Kinds of command-line option that several programs have. Only sources that already need CLI11
// should include this.
#pragma once

#include <string>

#include "CLI/CLI.hpp"
#include "absl/time/time.h"
#include "common/data_folder.h"

namespace canopy::common {

// `Target` is a duration or an optional one, and must outlive the parsing.
template <typename Target>
CLI::Option* AddDurationOption(CLI::App& app, const std::string& name, Target& target,
                               absl::Duration least, absl::Duration most, const std::string& help) {
  const auto check = [least, most](const std::string& text) -> std::string {
    absl::Duration value;
    if (!absl::ParseDuration(text, &value)) {
      return text + " is not a duration with a unit, such as 250ms or 5s";
    }
    if (value >= least && value <= most) return "";
    return "it must be from " + absl::FormatDuration(least) + " to " + absl::FormatDuration(most);
  };
  const auto set = [&target](const std::string& text) {
    absl::Duration value;
    absl::ParseDuration(text, &value);
    target = value;
  };
  return app.add_option_function<std::string>(name, set, help)->check(check)->type_name("DURATION");
}

inline void AddDataOption(CLI::App& app, DataFolder& data) {
  app.add_option("--data", data.root, "The data folder")
      ->envname("CANOPY_DATA")
      ->type_name("DIR")
      ->default_str(data.root);
}

}  // namespace canopy::common
