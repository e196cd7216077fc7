// FormatHtml() of report.h.
#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "loadtest/load/plot.h"
#include "loadtest/load/report.h"
#include "loadtest/load/sweep.h"

namespace canopy::loadtest {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Canopy load test</title>
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
i { font-style: normal }
.cards, .plots { display: grid; gap: 1em; margin: 1.2em 0 }
.cards { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)) }
.cards div { border: 1px solid #8886; border-radius: 6px; padding: .6em 1em }
.cards b { display: block; font-size: 1.7em }
.plots { grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)) }
.bad { color: #d93025 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { text-align: left; padding: .25em 1.5em .25em 0; border-bottom: 1px solid #8884 }
)";

std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string Row(std::initializer_list<std::string_view> cells, std::string_view tag = "td") {
  std::string row = "<tr>";
  for (const std::string_view cell : cells) absl::StrAppend(&row, "<", tag, ">", Escape(cell));
  return row + "\n";
}

std::string Card(std::string_view value, std::string_view label, bool bad = false) {
  return absl::StrCat(bad ? "<div class=\"bad\">" : "<div>", "<b>", value, "</b>", label,
                      "</div>\n");
}

std::string Count(uint64_t count) { return FormatNumber(static_cast<double>(count)); }

std::string Latency(const Histogram& latency, double fraction) {
  return latency.count() == 0 ? "–" : FormatNumber(latency.Milliseconds(fraction));
}

void AddLatency(const Histogram& latency, double x, Series& median, Series& p99) {
  if (latency.count() == 0) return;
  median.points.push_back({x, latency.Milliseconds(0.5)});
  p99.points.push_back({x, latency.Milliseconds(0.99)});
}

std::string Describe(const Mix& mix) {
  constexpr size_t kShown = 12;
  std::vector<std::string> terms;
  for (size_t i = 0; i < std::min(mix.names().size(), kShown); ++i) {
    terms.push_back(absl::StrCat(mix.names()[i], " (", FormatNumber(100 * mix.share(i)), "%)"));
  }
  if (mix.names().size() > kShown) terms.push_back(absl::StrCat(mix.names().size(), " in all"));
  return absl::StrJoin(terms, ", ");
}

std::string Cards(const Report& report) {
  const Counts total = report.headline().Total();
  return absl::StrCat(
      "<div class=\"cards\">",
      Card(FormatNumber(report.headline().PerSecond()),
           IsSigning(report.workload.rpc) ? "signatures/s" : "verifications/s"),
      Card(Latency(total.latency, 0.5), "ms a call, median"),
      Card(Latency(total.latency, 0.99), "ms a call, p99"),
      Card(Count(total.failed_items), "items failed", total.failed_items > 0),
      Card(Count(report.wrong()), absl::StrCat("wrong of ", Count(report.checked()), " checked"),
           report.wrong() > 0),
      "</div>\n");
}

std::string RunSection(const RunResult& run) {
  Series answered{"answered"};
  Series failed{"failed"};
  Series median{"median"};
  Series p99{"p99"};
  const double interval = absl::ToDoubleSeconds(run.interval());
  double end = 0;
  for (const Counts& counts : run.timeline) {
    end += interval;
    answered.points.push_back({end, static_cast<double>(counts.items) / interval});
    if (!run.failures.empty()) {
      failed.points.push_back({end, static_cast<double>(counts.failed_items) / interval});
    }
    AddLatency(counts.latency, end, median, p99);
  }
  Series tail{"all calls"};
  if (const Histogram latency = run.Total().latency; latency.count() > 0) {
    for (const double fraction : {0.0, 0.5, 0.9, 0.99, 0.999, 1.0}) {
      tail.points.push_back(
          {static_cast<double>(tail.points.size()), latency.Milliseconds(fraction)});
    }
  }
  std::string html =
      absl::StrCat("<h2>The run: ", FormatPace(run.pace), "</h2>\n<div class=\"plots\">",
                   FormatPlot({"Throughput", "seconds", "items/s", {answered, failed}}),
                   FormatPlot({"Latency", "seconds", "ms", {median, p99}}),
                   FormatPlot({"Latency by percentile",
                               "percentile",
                               "ms",
                               {tail},
                               {"min", "50", "90", "99", "99.9", "max"}}),
                   "</div>\n");
  if (run.failures.empty()) return html;
  absl::StrAppend(&html, "<h2>Failures</h2><table>", Row({"Code", "Items", "First message"}, "th"));
  for (const auto& [code, failure] : run.failures) {
    html += Row({absl::StatusCodeToString(code), Count(failure.items), failure.message});
  }
  return html + "</table>\n";
}

std::string SweepSection(const Report& report) {
  std::vector<const RunResult*> runs;
  for (const RunResult& run : report.runs) {
    if (run.pace.rate) runs.push_back(&run);
  }
  std::ranges::sort(runs, {}, [](const RunResult* run) { return *run->pace.rate; });
  Series answered{"answered"};
  Series median{"median"};
  Series p99{"p99"};
  Series limit{"limit"};
  std::string rows =
      Row({"Offered/s", "Answered/s", "Median ms", "p99 ms", "Failed", "Sustained"}, "th");
  for (const RunResult* run : runs) {
    const double offered = *run->pace.rate;
    const Counts total = run->Total();
    answered.points.push_back({offered, run->PerSecond()});
    AddLatency(total.latency, offered, median, p99);
    limit.points.push_back({offered, absl::ToDoubleMilliseconds(*report.p99_limit)});
    rows += Row({FormatNumber(offered), FormatNumber(run->PerSecond()), Latency(total.latency, 0.5),
                 Latency(total.latency, 0.99), Count(total.failed_items),
                 Sustained(*run, *report.p99_limit) ? "yes" : "no"});
  }
  return absl::StrCat(
      "<h2>The sweep</h2><p>", FormatSweep(report), "</p>\n<div class=\"plots\">",
      FormatPlot({"Latency", "items/s offered", "ms", {median, p99, limit}, {}, /*log_y=*/true}),
      FormatPlot({"Throughput", "items/s offered", "items/s", {answered}}), "</div>\n<table>", rows,
      "</table>\n");
}

std::string SettingsSection(const Report& report) {
  const Pace& pace = report.headline().pace;
  return absl::StrCat(
      "<h2>Settings</h2><table>",
      Row({"Started", absl::FormatTime("%F %T UTC", report.started, absl::UTCTimeZone())}),
      Row({"Servers", absl::StrJoin(report.servers, ", ")}),
      Row({"Connections to each", Count(report.connections)}),
      Row({"Items in a call", Count(report.workload.batch)}),
      Row({"Keys", Describe(report.workload.keys)}),
      Row({"Message sizes", Describe(report.workload.messages.sizes())}),
      Row({"Measured", absl::StrCat(absl::FormatDuration(pace.duration), ", after a warm-up of ",
                                    absl::FormatDuration(pace.warmup))}),
      "</table>\n");
}

}  // namespace

std::string FormatHtml(const Report& report) {
  return absl::StrCat(kHead, kPlotStyle,
                      "</style>\n<h1>Canopy load test: ", RpcName(report.workload.rpc), "</h1>\n",
                      Cards(report), report.p99_limit ? SweepSection(report) : "",
                      RunSection(report.headline()), SettingsSection(report), "</html>\n");
}

}  // namespace canopy::loadtest
