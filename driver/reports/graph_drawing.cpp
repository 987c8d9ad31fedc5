#include "driver/reports/graph_drawing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "ir/unicode.h"

namespace logos {
namespace {

constexpr int kBoxWidth = 164;
constexpr int kBoxHeight = 38;
constexpr int kColumnPitch = 180;
constexpr int kRowPitch = 58;
constexpr int kBoxesInRow = 3;
constexpr int kMargin = 26;
constexpr int kFewestColumns = 2;
constexpr int kTitleHeight = 32;
constexpr int kBandGap = 12;
/// Lengths are in bytes, of which a detail's two signs take five.
constexpr size_t kLabelLength = 24;
constexpr size_t kDetailLength = 28;
constexpr size_t kTitleLength = 44;

/// The middle of a box's top edge.
struct Point {
  int x;
  int y;
};

/// Cuts between characters.
std::string shortened(const std::string& text, size_t length) {
  if (text.size() <= length) return text;
  size_t end = length - 1;
  while (end > 0 && !starts_code_point(text[end])) --end;
  return text.substr(0, end) + "…";
}

/// "q_proj" for the weight "model.layers.0.self_attn.q_proj.weight".
std::string short_name(const Node& node) {
  const bool is_weight = node.is<op::Constant>() && !node.as<op::Constant>().weight_name.empty();
  std::string name = is_weight ? node.as<op::Constant>().weight_name : node.name;
  if (name.ends_with(".weight")) name.resize(name.rfind('.'));
  return name.substr(name.rfind('.', name.find_last_not_of(".0123456789")) + 1);
}

class Drawing {
 public:
  explicit Drawing(const Explanation& explanation)
      : explanation_(explanation), plan_(explanation.compiled.plan), graph_(plan_.graph) {}

  std::string draw() {
    width_ = most_columns() * kColumnPitch + 2 * kMargin;
    for (const LaunchRun& run : explanation_.runs) {
      for (int launch = run.first; launch < run.first + run.length; ++launch) {
        draw_band(launch, run.times(launch));
      }
      stand_in_for_repeats(run);
    }
    return fmt::format(R"(<svg viewBox="0 0 {0} {1}" width="{0}" height="{1}" )"
                       R"(style="--width: {0}px" role="img" aria-label="The graph">)"
                       "\n{2}{3}{4}</svg>\n",
                       width_, top_, bands_, edges_, boxes_);
  }

 private:
  int most_columns() const {
    int most = kFewestColumns;
    for (const LaunchRun& run : explanation_.runs) {
      for (int launch = run.first; launch < run.first + run.length; ++launch) {
        for (const std::vector<NodeId>& row : rows_of(nodes_of(plan_.stages[launch]))) {
          most = std::max(most, static_cast<int>(row.size()));
        }
      }
    }
    return most;
  }

  /// What the last repetition gives is drawn as coming from the first.
  void stand_in_for_repeats(const LaunchRun& run) {
    for (int launch = run.first; launch < run.first + run.length; ++launch) {
      const std::vector<NodeId> drawn = nodes_of(plan_.stages[launch]);
      const std::vector<NodeId> last =
          nodes_of(plan_.stages[launch + (run.times(launch) - 1) * run.length]);
      for (size_t index = 0; index < std::min(drawn.size(), last.size()); ++index) {
        points_[last[index]] = points_.at(drawn[index]);
      }
    }
  }

  /// Each op stands below those that it reads.
  std::vector<std::vector<NodeId>> rows_of(const std::vector<NodeId>& nodes) const {
    std::vector<std::vector<NodeId>> rows;
    std::map<NodeId, size_t> row_of;
    for (const NodeId id : nodes) {
      size_t row = 0;
      for (const NodeId operand : graph_[id].operands) {
        if (row_of.contains(operand)) row = std::max(row, row_of[operand] + 1);
      }
      while (row < rows.size() && rows[row].size() == kBoxesInRow) ++row;
      if (row == rows.size()) rows.emplace_back();
      rows[row].push_back(id);
      row_of[id] = row;
    }
    return rows;
  }

  void draw_band(int launch, int times) {
    const Stage& stage = plan_.stages[launch];
    const int start = top_;
    top_ += kTitleHeight;
    boxes_ +=
        fmt::format(R"(<g class="k{0}"><text class="title" x="12" y="{1}">{0}. {2}{3}</text>)"
                    "\n",
                    launch + 1, start + 20,
                    escape_markup(shortened(explanation_.launches[launch].name, kTitleLength)),
                    times > 1 ? fmt::format(" ×{}", times) : "");
    for (const std::vector<NodeId>& row : rows_of(nodes_of(stage))) {
      int x = (width_ - static_cast<int>(row.size() - 1) * kColumnPitch) / 2;
      for (const NodeId id : row) {
        draw_op(id, {x, top_}, plan_.buffer_of[id] != kNone);
        x += kColumnPitch;
      }
      top_ += kRowPitch;
    }
    boxes_ += "</g>\n";
    top_ -= kBandGap / 2;
    bands_ += fmt::format(R"(<rect class="k{} band" x="1" y="{}" width="{}" height="{}" rx="8"/>)"
                          "\n",
                          launch + 1, start + 1, width_ - 2, top_ - start);
    top_ += kBandGap;
  }

  void draw_op(NodeId id, Point at, bool stored) {
    const Node& node = graph_[id];
    std::vector<std::string> leaves;
    for (const NodeId operand : node.operands) {
      if (const auto from = points_.find(operand); from != points_.end()) {
        draw_edge(from->second, at);
      } else if (std::string name = short_name(graph_[operand]); !name.empty()) {
        leaves.push_back(std::move(name));
      }
    }
    points_[id] = at;

    const std::string label =
        node.name.empty() ? op_name(node) : short_name(node) + " = " + op_name(node);
    const std::string reads = fmt::format("{}", fmt::join(leaves, ", "));
    const std::string detail = fmt::format("{}×{}{}{}", node.type.rows(), node.type.cols(),
                                           reads.empty() ? "" : " ← ", reads);
    const std::string hint = fmt::format("{}\n{}: {}\n{}", describe(node),
                                         short_location(node.span), sentence_at(node.span), reads);
    boxes_ += fmt::format(R"svg(<g class="op{}" transform="translate({} {})"><title>{}</title>)svg"
                          R"(<rect x="{}" width="{}" height="{}" rx="5"/><text y="16">{}</text>)"
                          R"(<text y="31" class="small">{}</text></g>)"
                          "\n",
                          stored ? " stored" : "", at.x, at.y, escape_markup(hint), -kBoxWidth / 2,
                          kBoxWidth, kBoxHeight, escape_markup(shortened(label, kLabelLength)),
                          escape_markup(shortened(detail, kDetailLength)));
  }

  /// An edge that would pass behind other boxes runs down the gap between two columns instead.
  void draw_edge(Point from, Point to) {
    const int start = from.y + kBoxHeight;
    if (to.y - from.y < 2 * kRowPitch) {
      edges_ += fmt::format(R"(<path d="M{0} {1}C{0} {2} {3} {2} {3} {4}"/>)", from.x, start,
                            (start + to.y) / 2, to.x, to.y);
      return;
    }
    const int lane = width_ - kMargin + 2 + 5 * (long_edges_++ % 4);
    const int bend = (kRowPitch - kBoxHeight) / 2;
    edges_ += fmt::format(R"(<path class="far" d="M{0} {1}V{2}H{3}V{4}H{5}V{6}"/>)", from.x + 20,
                          start, start + bend, lane, to.y - bend, to.x + 20, to.y);
  }

  const Explanation& explanation_;
  const Plan& plan_;
  const Graph& graph_;
  std::map<NodeId, Point> points_;
  std::string bands_;
  std::string edges_;
  std::string boxes_;
  int width_ = 0;
  int top_ = 0;
  int long_edges_ = 0;
};

}  // namespace

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char letter : unicode::repaired(text)) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

std::string draw_graph(const Explanation& explanation) { return Drawing(explanation).draw(); }

}  // namespace logos
