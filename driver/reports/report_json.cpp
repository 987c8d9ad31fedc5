// The reports that commands print with --json.
#include <algorithm>
#include <array>
#include <set>

#include "driver/models/classification.h"
#include "driver/reports/json.h"
#include "driver/reports/json_writing.h"
#include "driver/tuning/schedule_book.h"

namespace logos {
namespace {

using namespace json_writing;

constexpr int kReportVersion = 1;

Json sentence_json(const Span& sentence) {
  return {{"file", sentence.source ? sentence.source->path : ""},
          {"line", sentence.line},
          {"text", sentence_at(sentence)}};
}

Json traffic_json(const Traffic& traffic) {
  return {{"launches", traffic.launches}, {"bytes", traffic.bytes}};
}

std::set<int> lines_of(const std::vector<Span>& sentences) {
  std::set<int> lines;
  for (const Span& sentence : sentences) lines.insert(sentence.line);
  return lines;
}

Json schedule_json(const Schedule& schedule) {
  return {{"rows", schedule.tile_rows},    {"cols", schedule.tile_cols},
          {"depth", schedule.tile_depth},  {"tiles", schedule.tiles_per_task},
          {"splits", schedule.key_splits}, {"hopper", schedule.hopper}};
}

Json launch_json(const LaunchReport& launch) {
  return {
      {"name", launch.name},
      {"id", launch.id},
      {"schedule",
       {{"origin", name_of(launch.origin)}, {"tasks", list_of(launch.schedules, schedule_json)}}},
      {"classes", launch.classes},
      {"lines", lines_of(launch.sentences)},
      {"sentences", list_of(launch.sentences, sentence_json)},
      {"ops", launch.ops},
      {"bytes", launch.bytes},
      {"cost", launch.cost},
      {"unfused", traffic_json(launch.unfused)}};
}

Json declined_json(const DeclinedReport& declined) {
  return {{"class", declined.class_id},
          {"reason", declined.reason},
          {"lines", lines_of(declined.sentences)},
          {"sentences", list_of(declined.sentences, sentence_json)},
          {"times", declined.times}};
}

Json copy_json(const CopyReport& copy) {
  return {{"tensor", copy.tensor},
          {"sentence", sentence_json(copy.sentence)},
          {"bytes", copy.bytes},
          {"times", copy.times}};
}

Json rounding_json(const RoundingReport& rounding) {
  return {{"tensor", rounding.tensor},
          {"format", name_of(rounding.format)},
          {"sentence", sentence_json(rounding.sentence)},
          {"times", rounding.times}};
}

Json survey_json(const ClassSurvey& survey) {
  const FusionClass& about = *survey.fusion_class;
  Json json{{"id", about.id},
            {"kind", about.kind},
            {"origin", about.origin},
            {"meaning", about.meaning},
            {"file", about.file.string()},
            {"exemplars", Json::array()},
            {"entries", about.exemplars},
            {"targets", Json::object()},
            {"reasons", Json::object()}};
  if (!about.exemplars.empty()) json["exemplars"].push_back(about.file.string());
  for (const TargetAnswer& answer : survey.answers) {
    json["targets"][answer.target] = name_of(answer.verdict);
    if (!answer.reason.empty()) json["reasons"][answer.target] = answer.reason;
  }
  return json;
}

Json profile_json(const KernelProfile& kernel) {
  return {{"name", kernel.name},
          {"launches", kernel.launches},
          {"seconds", kernel.seconds},
          {"weight_bytes", kernel.weight_bytes},
          {"flops", kernel.flops}};
}

Json roofline_json(const LaunchRoofline& launch) {
  Json json{{"flops", launch.demand.flops},
            {"piece_pairs", launch.demand.piece_pairs},
            {"tasks", launch.demand.tasks},
            {"tasks_per_sm", launch.tasks_per_sm},
            {"threads", launch.threads},
            {"shared_bytes", launch.shared_bytes},
            {"memory_seconds", launch.time.memory_seconds},
            {"arithmetic_seconds", launch.time.arithmetic_seconds},
            {"seconds", launch.time.seconds},
            {"bound", name_of(launch.time.bound)}};
  if (launch.occupancy) {
    json["registers"] = launch.occupancy->registers;
    json["blocks_per_sm"] = launch.occupancy->blocks;
    json["occupancy"] = launch.occupancy->share;
  }
  return json;
}

void add_rooflines(const std::vector<Roofline>& rooflines, Json& report) {
  Json total{{"gpu", rooflines.front().gpu->name}, {"estimate", true}};
  double seconds = 0;
  size_t index = 0;
  for (const Roofline& roofline : rooflines) {
    for (const LaunchRoofline& launch : roofline.launches)
      report["kernels"][index++]["roofline"] = roofline_json(launch);
    seconds += roofline.seconds();
    if (!roofline.why_no_registers.empty()) total["why_no_registers"] = roofline.why_no_registers;
  }
  total["seconds"] = seconds;
  report["roofline"] = total;
}

}  // namespace

std::string to_json(const std::vector<Explanation>& explanations,
                    const std::vector<Roofline>& rooflines) {
  const auto append = [](auto& to, const auto& from) {
    to.insert(to.end(), from.begin(), from.end());
  };
  Explanation all{};
  MemoryReport& memory = all.memory;
  std::set<std::string> kernels;
  for (const Explanation& each : explanations) {
    append(all.launches, each.launches);
    append(all.declined, each.declined);
    append(all.copies, each.copies);
    append(all.roundings, each.roundings);
    all.fused.bytes += each.fused.bytes;
    all.unfused.launches += each.unfused.launches;
    all.unfused.bytes += each.unfused.bytes;
    if (each.memory.peak() > memory.peak()) memory = each.memory;
    for (const tile::Kernel& kernel : each.compiled.module.kernels) {
      kernels.insert(structural_key(kernel));
    }
  }
  Json report{{"version", kReportVersion},
              {"target", explanations.front().target},
              {"kernels", list_of(all.launches, launch_json)},
              {"distinct_kernels", kernels.size()},
              {"bytes", all.fused.bytes},
              {"unfused", traffic_json(all.unfused)},
              {"declined", list_of(all.declined, declined_json)},
              {"copies", list_of(all.copies, copy_json)},
              {"roundings", list_of(all.roundings, rounding_json)},
              {"memory",
               {{"peak", memory.peak()},
                {"constants", memory.constants},
                {"state", memory.state},
                {"inputs", memory.inputs},
                {"results", memory.results},
                {"temporaries", memory.temporaries}}}};
  if (!rooflines.empty()) add_rooflines(rooflines, report);
  return spell(report);
}

std::string to_json(const std::vector<ClassSurvey>& surveys) {
  return spell({{"version", kReportVersion}, {"classes", list_of(surveys, survey_json)}});
}

std::string to_json(const std::vector<Measurement>& measurements) {
  Json json{{"version", kReportVersion}};
  if (std::ranges::find(measurements, "run", &Measurement::name) == measurements.end()) {
    json["prefill_tokens_per_second"] = 0.0;
    json["decode_tokens_per_second"] = 0.0;
  }
  for (const Measurement& each : measurements) {
    if (each.tokens != 0) json[each.name + "_tokens_per_second"] = each.tokens_per_second();
    const KernelProfile total = each.total();
    json[each.name] = {{"tokens", each.tokens},
                       {"runs", each.seconds.size()},
                       {"seconds", each.median_seconds()},
                       {"weight_bytes", total.weight_bytes},
                       {"flops", total.flops},
                       {"profile", list_of(each.profile, profile_json)}};
  }
  return spell(json);
}

std::string to_json(const std::vector<LabelScore>& scores) {
  const auto describe = [](const LabelScore& each) -> Json {
    return {{"id", each.id}, {"label", each.label}, {"probability", each.probability}};
  };
  return spell({{"version", kReportVersion}, {"labels", list_of(scores, describe)}});
}

std::string to_json(const std::vector<Continuation>& continuations) {
  static constexpr std::array kStops{"end_token", "max_tokens", "context_full", "interrupted",
                                     "stop_string"};
  const auto describe = [](const Continuation& each) -> Json {
    return {{"text", each.text},
            {"tokens", each.tokens},
            {"stop", kStops.at(static_cast<size_t>(each.generation.stop))},
            {"prompt_seconds", each.generation.prompt_seconds},
            {"decode_seconds", each.generation.decode_seconds},
            {"decode_steps", each.generation.decode_steps}};
  };
  return spell({{"version", kReportVersion}, {"continuations", list_of(continuations, describe)}});
}

}  // namespace logos
