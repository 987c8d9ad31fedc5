#include "driver/reports/explanation_page.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "driver/reports/graph_drawing.h"
#include "driver/reports/wording.h"
#include "driver/retarget.h"

namespace logos {
namespace {

constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --ink: light-dark(#1c2128, #e3e7ec);
  --paper: light-dark(#fff, #14171c); --faint: light-dark(#59636e, #9aa4b0);
  --rule: light-dark(#d8dee4, #363d47); --mono: ui-monospace, Menlo, Consolas, monospace; }
[class^=k] { --tint: light-dark(oklch(.955 .04 var(--hue)), oklch(.28 .04 var(--hue)));
  --lit: light-dark(oklch(.88 .09 var(--hue)), oklch(.4 .08 var(--hue)));
  --edge: light-dark(oklch(.5 .14 var(--hue)), oklch(.76 .12 var(--hue))); --fill: var(--tint); }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1400px; margin: 0 auto; padding: 12px 24px 60px; }
h1 { font-size: 24px; margin-bottom: 12px; overflow-wrap: anywhere; }
h2 { font-size: 18px; margin: 32px 0 4px; }
h3 { font: 600 13px var(--mono); margin: 16px 0 6px; overflow-wrap: anywhere; }
p, li { margin: 0 0 10px; } small, .hint, th { color: var(--faint); }
code, pre { font: 12.5px/1.5 var(--mono); }
.figures { display: flex; flex-wrap: wrap; gap: 12px; }
.figures div { border: 1px solid var(--rule); border-radius: 8px; padding: 8px 16px; }
.figures b { display: block; font-size: 21px; }
.sides { display: grid; grid-template-columns: minmax(0, 1fr) minmax(0, 592px); gap: 0 32px; }
@media (max-width: 1000px) { .sides { grid-template-columns: minmax(0, 1fr); } }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; }
td, th { padding: 5px 10px; text-align: left; vertical-align: baseline; }
th { font-size: 13px; font-weight: 500; } .number { text-align: right; white-space: nowrap; }
.name { white-space: nowrap; }
tr[class^=k] { background: var(--fill); } .launches tr { border-bottom: 2px solid var(--paper); }
.source { font: 12.5px/1.55 var(--mono); } .source td { padding: 0 8px; height: 1.55em; }
.source td:first-child { color: var(--faint); width: 1%; user-select: none; }
.source td:nth-child(2) { white-space: pre-wrap; overflow-wrap: anywhere; tab-size: 4; }
.source td:last-child { text-align: right; width: 6em; padding-left: 0; }
.source .idle { color: var(--faint); }
a[class^=k] { display: inline-block; min-width: 1.1em; padding: 0 4px; margin-left: 2px;
  border-radius: 9px; background: var(--edge); color: var(--paper); text-align: center;
  font: 600 11px/16px system-ui, sans-serif; text-decoration: none; }
svg { display: block; width: 100%; height: auto; max-width: calc(var(--width) * 1.15);
  min-width: calc(var(--width) * .84); font: 11px var(--mono); fill: var(--ink); }
svg path { fill: none; stroke: var(--faint); } svg .far { stroke-linejoin: round; opacity: .6; }
.band { fill: var(--fill); }
.title { fill: var(--edge); font-weight: 600; stroke: var(--fill); stroke-width: 4; paint-order: stroke; }
.op rect { fill: var(--paper); stroke: var(--edge); stroke-dasharray: 3 3; }
.stored rect { stroke-width: 2; stroke-dasharray: none; }
.op text { text-anchor: middle; } .op .small { fill: var(--faint); font-size: 10px; }
details { border-top: 1px solid var(--rule); padding: 6px 0; } summary { cursor: pointer; }
pre { max-height: 70vh; overflow: auto; padding: 12px; border: 1px solid var(--rule); border-radius: 8px; }
li, summary { overflow-wrap: anywhere; } ul { padding-left: 20px; }
@media (max-width: 860px) {
  body { padding: 4px 12px 40px; } h1 { font-size: 18px; }
  .figures { display: grid; grid-template-columns: 1fr 1fr; gap: 8px; }
  .figures div { padding: 6px 10px; } .figures b { font-size: 16px; }
  .launches, .launches tbody { display: block; } .launches tr:first-child { display: none; }
  .launches tr { display: grid; grid-template-columns: 2.6em minmax(0, 1fr); padding: 6px 8px; }
  .launches td { grid-column: 2; padding: 0; font-size: 13px; text-align: left; white-space: normal;
    overflow-wrap: anywhere; }
  .launches td:first-child { grid-column: 1; } .launches code { font-weight: 600; }
  .launches [data-label]::before { content: attr(data-label) " "; color: var(--faint); }
  .source td { padding: 0 4px; } .source td:last-child { width: 1%; }
}
)css";

/// The golden angle keeps any run of launches apart in colour.
constexpr int kHueStep = 137;
constexpr int kFirstHue = 250;
/// A listing leaves out the lines that are further than this from any launch's sentence.
constexpr int kContextLines = 8;

/// Launches are numbered from 1 on the page. Each comes with how often its run repeats.
std::vector<std::pair<int, int>> shown_launches(const Explanation& explanation) {
  std::vector<std::pair<int, int>> shown;
  for (const LaunchRun& run : explanation.runs) {
    for (int offset = 1; offset <= run.length; ++offset) {
      shown.emplace_back(run.first + offset, run.times(run.first + offset - 1));
    }
  }
  return shown;
}

/// Pointing at anything of a launch lights all of it.
std::string launch_styles(const Explanation& explanation) {
  std::string css;
  int hue = kFirstHue;
  for (const auto& [number, times] : shown_launches(explanation)) {
    css += fmt::format(
        ".k{0} {{ --hue: {1}; }} body:has(.k{0}:hover) .k{0} {{ --fill: var(--lit); }}\n", number,
        hue);
    hue = (hue + kHueStep) % 360;
  }
  return css;
}

std::string badge(int number) {
  return fmt::format(R"(<a class="k{0}" href="#launch{0}">{0}</a>)", number);
}

std::string figures(const Explanation& explanation) {
  const auto figure = [](std::string_view value, std::string_view caption) {
    return fmt::format("<div><b>{}</b><small>{}</small></div>", value, caption);
  };
  const MemoryReport& memory = explanation.memory;
  return fmt::format("<div class=\"figures\">{}{}{}{}</div>\n",
                     figure(counted(explanation.fused.launches, "launch"),
                            fmt::format("{} unfused", explanation.unfused.launches)),
                     figure(counted(std::ssize(explanation.compiled.module.kernels), "kernel"),
                            "each compiled once"),
                     figure(spell_bytes(explanation.fused.bytes) + " moved",
                            spell_bytes(explanation.unfused.bytes) + " unfused"),
                     figure(spell_bytes(memory.peak()) + " at peak",
                            spell_bytes(memory.temporaries) + " of it temporaries"));
}

std::string launch_table(const Explanation& explanation) {
  std::string rows;
  for (const auto& [number, times] : shown_launches(explanation)) {
    const LaunchReport& launch = explanation.launches[number - 1];
    const std::string unfused = launch.unfused.launches == 0
                                    ? "counted above"
                                    : fmt::format("{} in {}", spell_bytes(launch.unfused.bytes),
                                                  counted(launch.unfused.launches, "launch"));
    rows += fmt::format(
        R"(<tr class="k{0}" id="launch{0}"><td class="number">{1}<td class="name"><code>{2}</code>{3})"
        R"(<td>{4}<td class="number" data-label="moves">{5})"
        R"(<td class="number" data-label="unfused">{6})"
        "\n",
        number, badge(number), escape_markup(launch.name),
        times > 1 ? fmt::format(" <small>×{}</small>", times) : "",
        escape_markup(fmt::format("{}", fmt::join(launch.classes, ", "))),
        spell_bytes(launch.bytes), unfused);
  }
  return R"(<h2>Launches</h2><div class="scroll"><table class="launches">)"
         R"(<tr><th><th>kernel<th>classes<th class="number">moves<th class="number">unfused)" +
         rows + "</table></div>\n";
}

struct LineMarks {
  /// The launch whose colour the line has.
  int first_launch;
  /// The launches of the sentences that start on the line.
  std::string badges;
};
using LaunchesByLine = std::map<int, LineMarks>;

bool is_near_a_launch(int line, const LaunchesByLine& launches) {
  const auto next = launches.lower_bound(line - kContextLines);
  return next != launches.end() && next->first <= line + kContextLines;
}

std::string listing(const Source& source, const LaunchesByLine& launches) {
  std::string html =
      fmt::format("<h3>{}</h3><table class=\"source\">\n",
                  escape_markup(std::filesystem::path(source.path).filename().string()));
  for (int line = 1; line <= std::ssize(source.lines); ++line) {
    if (!is_near_a_launch(line, launches)) {
      if (line == 1 || is_near_a_launch(line - 1, launches)) {
        html += "<tr class=\"idle\"><td class=\"number\">⋮<td><td>\n";
      }
      continue;
    }
    std::string style = "idle";
    std::string badges;
    if (const auto marks = launches.find(line); marks != launches.end()) {
      style = fmt::format("k{}", marks->second.first_launch);
      badges = marks->second.badges;
    }
    html += fmt::format("<tr class=\"{}\"><td class=\"number\">{}<td>{}<td>{}\n", style, line,
                        escape_markup(source.lines[line - 1]), badges);
  }
  return html + "</table>\n";
}

std::string listings(const Explanation& explanation) {
  std::vector<const Source*> sources;
  std::map<const Source*, LaunchesByLine> launches;
  for (const auto& [number, times] : shown_launches(explanation)) {
    for (const Span& sentence : explanation.launches[number - 1].sentences) {
      const Source* source = sentence.source.get();
      if (!launches.contains(source)) sources.push_back(source);
      for (int line = sentence.line; line <= std::max(sentence.line, sentence.end_line); ++line) {
        launches[source].try_emplace(line, LineMarks{number, ""});
      }
      launches[source].at(sentence.line).badges += badge(number);
    }
  }
  std::string html;
  for (const Source* source : sources) html += listing(*source, launches[source]);
  return html;
}

std::string remarks(const Explanation& explanation) {
  std::string items;
  const auto add = [&](const std::string& text, const std::vector<Span>& sentences) {
    items += "<li>" + escape_markup(text);
    for (const Span& sentence : sentences) {
      items += fmt::format("<br><code><small>{}</small> {}</code>",
                           escape_markup(short_location(sentence)),
                           escape_markup(sentence_at(sentence)));
    }
  };
  for (const DeclinedReport& each : explanation.declined) add(headline_of(each), each.sentences);
  for (const CopyReport& each : explanation.copies) add(headline_of(each), {each.sentence});
  for (const RoundingReport& each : explanation.roundings) add(headline_of(each), {each.sentence});
  return items.empty() ? ""
                       : "<h2>Declined fusions, copies and roundings</h2><ul>" + items + "</ul>\n";
}

std::string folded(std::string_view title, std::string_view remark, std::string_view text) {
  return fmt::format(
      "<details><summary><b>{}</b> <small>{}</small></summary><pre>{}</pre></details>\n",
      escape_markup(title), escape_markup(remark), escape_markup(text));
}

std::string code_of(const Compiler& compiler, const Graph& graph) {
  const std::string& target = compiler.options().target;
  try {
    std::string html;
    for (const GeneratedFile& file : compiler.emit(compiler.compile(graph)).files) {
      if (file.is_text) html += folded(target, file.name, file.contents);
    }
    return html;
  } catch (const Error& refusal) {
    return folded(target, "refuses this program", refusal.what());
  }
}

}  // namespace

std::string explanation_page(const Compiler& compiler, const Graph& graph,
                             const Explanation& explanation, const Roofline* roofline) {
  std::string tables = launch_table(explanation);
  if (roofline != nullptr) {
    tables += fmt::format("<h2>Roofline</h2><pre>{}</pre>\n",
                          escape_markup(to_string(*roofline, explanation)));
  }
  std::string tiles;
  for (const tile::Kernel& kernel : explanation.compiled.module.kernels) {
    tiles += to_string(kernel) + '\n';
  }
  std::string code = folded("tile programs", "for " + explanation.target, tiles);
  for (const Target& target : all_targets()) code += code_of(retargeted(compiler, target), graph);

  return fmt::format(
      R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{0}</title>
<style>{1}{2}</style>
<h1>{0}</h1>
{3}{4}<div class="sides"><section><h2>Sentences</h2>
<p class="hint">Each has the colour and the number of the launch that computes it.</p>
{6}</section><section><h2>Graph</h2>
<p class="hint">Each box has an op, its shape, and the inputs and weights that it reads.
Solid boxes are stored. Dashed ones never leave their kernel.</p>
<div class="scroll">{7}</div></section></div>
{5}<h2>Code</h2><p class="hint">Each target makes its own plan.</p>
{8}</html>
)",
      escape_markup(explanation.subject + " on " + explanation.target), kStyle,
      launch_styles(explanation), figures(explanation), tables, remarks(explanation),
      listings(explanation), draw_graph(explanation), code);
}

}  // namespace logos
