// The phrases that declare a program's interface: its inputs, sizes, state and outputs.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/phrases/phrases.h"
#include "ir/reference.h"

namespace logos::frontend {
namespace {

TensorType declared_type(Call& call) { return call.type("SHAPE", call.kind("KIND")); }

/// The name that `Let` gives to a part of the interface.
std::string declared_name(Call& call, std::string_view what, bool needs_entry = true) {
  std::string name = call.interpreter().name_being_declared(call.expr());
  if (name.empty() || (needs_entry && !call.interpreter().is_in_entry())) {
    fail(Fault::Misplaced, call.expr().span, what,
         needs_entry ? "directly after `Let NAME be`, in the entry"
                     : "directly after `Let NAME be`");
  }
  return name;
}

bool is_stored_as_i32(Call& call) { return call.has("FORMAT") && call.text("FORMAT") == "i32"; }

DType declared_format(Call& call, const TensorType& type) {
  if (type.kind == Kind::Int && is_stored_as_i32(call) && call.phrase().role != Role::Declaration)
    return DType::F32;
  if (call.has("FORMAT") && type.kind == Kind::Int) {
    call.fail(Fault::WrongType, "KIND", {}, "a tensor with a format", "of Real", "of Int");
  }
  return call.format("FORMAT", type);
}

Storage declared_storage(Call& call, const TensorType& type) {
  if (call.has("ORIGIN") && type.kind != Kind::Int) {
    fail(Fault::Misplaced, call.operand("ORIGIN").span, "`counting from`", "on a tensor of Int");
  }
  return {.row_stride = call.has("STRIDE")
                            ? call.integer("STRIDE", type.cols(), limit::kCount / type.rows())
                            : 0,
          .is_i32 = type.kind == Kind::Int && is_stored_as_i32(call),
          .counts_from_zero = call.has("ORIGIN") && call.integer("ORIGIN", 0, 1) == 0};
}

TensorRef zeros(Call& call, const TensorType& type) {
  Builder& builder = call.builder();
  if (type.is_fixed())
    return builder.round(typed(local_tensor(call, builder.zeros(type)), type),
                         declared_format(call, type));
  const TensorRef zero = local_tensor(call, builder.zeros({type.kind}));
  return builder.round(builder.add(op::View{op::View::Form::Transpose, {{}, {}}}, {zero}, type),
                       declared_format(call, type));
}

TensorRef bound_input(Call& call, const std::string& name, const TensorType& type, bool is_opaque) {
  const DType format = declared_format(call, type);
  const Storage storage = declared_storage(call, type);
  Tensor data = call.outside().input(name, type, storage.counts_from_zero);
  // A tensor with a shape and no items stands for one that is given later, so nothing may read it.
  TensorRef input = is_opaque || data.empty()
                        ? call.builder().opaque_input(type, std::move(data), name, format, storage)
                        : typed(call.builder().input(std::move(data), name, format), type);
  input->is_given_from_zero = storage.counts_from_zero;
  call.outside().keep_for_gradient(name, input);
  return input;
}

Value plain_tensor(Call& call) {
  const Interpreter& interpreter = call.interpreter();
  const TensorType type = declared_type(call);
  const std::string name = interpreter.name_being_declared(call.expr());
  if (name.empty() || !interpreter.is_in_entry() || interpreter.declares_inputs()) {
    return zeros(call, type);
  }
  return bound_input(call, name, type, /*is_opaque=*/!type.is_fixed());
}

/// For an input that is not given. Only a program that is traced, or whose caller makes up its
/// inputs, can do without.
void require_no_run(Call& call, const std::string& name, const std::string& help) {
  if (!call.builder().can_run() || call.outside().environment().fill) return;
  fail(Fault::MissingInput, call.builder().sentence(), name, help);
}

Value input_tensor(Call& call) {
  const TensorType type = declared_type(call);
  const std::string name = declared_name(call, "an input");
  if (!call.outside().environment().inputs.contains(name)) {
    require_no_run(call, name,
                   "give it in the file of `--input`, or drop the word `input` for zeros");
  }
  return bound_input(call, name, type, !call.builder().can_run());
}

/// A traced program may compute it from the tensors that it spells out, and from other states as
/// they start, but from nothing that is given for each run.
Tensor contents_at_loading(Call& call, const TensorRef& start) {
  Builder& builder = call.builder();
  if (const Tensor* data = builder.contents(start)) return *data;
  Graph graph = builder.graph();
  graph.results = {{"start", start->node}};
  graph = pruned(graph);
  const auto waits_for_run = [&](const Node& node) {
    return node.is<op::Input>() ? call.outside().is_declared(node.name)
                                : node.is<op::RankSum>() || reads_a_scalar(node);
  };
  if (std::ranges::any_of(graph.nodes, waits_for_run))
    call.interpreter().fail_on_unknown({start->origin}, call.operand("START").span);
  return make_reference_engine()->prepare(graph)->run(builder.bindings()).front();
}

/// Zeros, if there is no `start`.
TensorRef new_state(Call& call, const std::string& wanted, const TensorType& type,
                    const TensorRef& start) {
  const std::string name = call.interpreter().unique_state_name(wanted);
  if (name.empty()) call.fail_type("NAME", "a name");
  Builder& builder = call.builder();
  const DType format = declared_format(call, type);
  Tensor first;
  if (start && !call.outside().environment().inputs.contains(name)) {
    first = contents_at_loading(call, start).shaped(sizes_of(type));
    const DType held = format == DType::F32 && builder.can_run() ? builder.real_type() : format;
    if (type.kind == Kind::Real) first = first.converted(held).shaped(sizes_of(type));
  }
  if (builder.can_run() && first.empty()) return bound_input(call, name, type, /*is_opaque=*/false);
  call.outside().declare(name);
  if (builder.can_run()) return typed(builder.input(std::move(first), name, format), type);
  const TensorRef state =
      builder.add(op::State{format, declared_storage(call, type), first}, {}, type);
  builder.name(state, name);
  return state;
}

/// Null if there is none. A number fills the declared shape, or else is a single Real.
TensorRef start_of(Call& call, const std::optional<TensorType>& declared) {
  if (!call.has("START")) return nullptr;
  Value& start = call.lazy("START") = call.interpreter().evaluate_start(call.operand("START"));
  if (is_number(start)) {
    const TensorType type = declared.value_or(TensorType::of(Kind::Real, {}));
    if (type.kind == Kind::Real) call.take_as_real("START");
    Tensor data = call.builder().zeros(type);
    for (int64_t index = 0; index < data.size(); ++index) {
      if (type.kind == Kind::Int) {
        data.set_int(index, call.integer("START"));
      } else {
        data.set_real(index, to_real(start));
      }
    }
    return typed(call.builder().constant(std::move(data)), type);
  }
  if (declared) call.tensor_shaped("START", *declared);
  if (declared && declared->kind == Kind::Int) call.int_tensor("START");
  return call.fixed_tensor("START");
}

Value state_tensor(Call& call) {
  const std::string variable = declared_name(call, "state", /*needs_entry=*/false);
  const TensorType type = fixed_type(call);
  const TensorRef start = start_of(call, type);
  return new_state(call, call.has("NAME") ? call.text("NAME") : variable, type, start);
}

/// A state that is reached again must be what this sentence would have declared.
void check_same_state(Call& call, const Variable& known, const std::optional<TensorType>& declared,
                      bool is_parameter) {
  const std::string label = fmt::format("the state named \"{}\"", known.state_name);
  const TensorType& type = std::get<TensorRef>(known.value)->type;
  if (declared && *declared != type) {
    fail(Fault::WrongType, call.expr().span, label, call.builder().describe(*declared),
         call.builder().describe(type));
  }
  if (is_parameter && std::ranges::count(call.interpreter().parameters(), known.state_name) == 0)
    fail(Fault::WrongType, call.expr().span, label, "a parameter", "already a plain state");
}

/// A loop or a function may reach it again, and then it is the same state.
Value named_state(Call& call, bool is_parameter) {
  Interpreter& interpreter = call.interpreter();
  const std::string variable =
      declared_name(call, is_parameter ? "a parameter" : "state", /*needs_entry=*/false);
  if (!call.has("NAME") && !interpreter.is_in_entry()) {
    fail(Fault::Malformed, call.expr().span, "`named \"...\"`, so that each call can tell its own",
         "a parameter with no name in a function");
  }
  const std::string name = call.has("NAME") ? call.text("NAME") : variable;
  std::optional<TensorType> declared;
  if (call.has("SHAPE")) declared = fixed_type(call);
  if (call.has("X")) declared = call.fixed_tensor("X")->type;
  if (const VariableRef known = interpreter.state_named(name)) {
    check_same_state(call, *known, declared, is_parameter);
    return known->value;
  }
  const TensorRef start = start_of(call, declared);
  if (!start && !declared)
    call.fail_type("NAME", "the name of a state, or be followed by `like X` or `starting from X`");
  const TensorType type = declared ? *declared : start->type;
  if (is_parameter) interpreter.parameters().push_back(name);
  return new_state(call, name, is_parameter ? with_kind(type, Kind::Real) : type, start);
}

Value parameter(Call& call) { return named_state(call, /*is_parameter=*/true); }

/// What `--set` gives for the scalar, checked against its bounds.
std::optional<int64_t> given_within(Call& call, const Scalar& scalar,
                                    std::optional<int64_t> otherwise = std::nullopt) {
  std::optional<Value> given = call.outside().given_setting(scalar.name);
  if (!given && otherwise) given = *otherwise;
  if (!given) return std::nullopt;
  const auto* number = std::get_if<int64_t>(&*given);
  if (number == nullptr || *number < scalar.min || *number > scalar.max) {
    fail(Fault::WrongSetting, call.expr().span, scalar.name,
         fmt::format("an Int from {} to {}", scalar.min, scalar.max),
         call.builder().describe(*given));
  }
  return *number;
}

Value size(Call& call) {
  const Scalar scalar{declared_name(call, "a size"), 1, call.count("N"), call.builder().sentence()};
  if (const auto fixed = given_within(call, scalar)) return *fixed;
  const auto found = given_within(call, scalar, call.interpreter().size_from_inputs());
  if (call.builder().can_run() || scalar.max == 1) return found.value_or(scalar.max);
  return call.builder().add_scalar(scalar, found.value_or(scalar.min));
}

Value scalar_input(Call& call) {
  const int64_t least = call.integer("LO", -limit::kCount, limit::kCount);
  const Scalar scalar{declared_name(call, "an input"), least,
                      call.integer("HI", least, limit::kCount), call.builder().sentence()};
  const std::optional<int64_t> given = given_within(call, scalar);
  if (!given)
    require_no_run(call, scalar.name, fmt::format("give it with `--set {}=VALUE`", scalar.name));
  const int64_t value = given.value_or(least);
  if (call.builder().can_run()) return value;
  return call.builder().add_scalar(scalar, value);
}

Value real_input(Call& call) {
  const std::string name = declared_name(call, "an input");
  const TensorType type = TensorType::of(Kind::Real, {});
  Builder& builder = call.builder();
  std::optional<Value> given = call.outside().given_setting(name);
  if (!given) {
    if (!call.outside().environment().inputs.contains(name))
      require_no_run(call, name, fmt::format("give it with `--set {}=VALUE`", name));
    return bound_input(call, name, type, !builder.can_run());
  }
  if (!convert_to(Base::Real, *given))
    fail(Fault::WrongSetting, call.expr().span, name, "a Real", builder.describe(*given));
  Tensor data = Tensor(DType::F64, 1, 1).shaped({});
  data.set_real(0, std::get<double>(*given));
  return builder.can_run() ? builder.input(std::move(data), name)
                           : builder.opaque_input(type, std::move(data), name, DType::F32, {});
}

Value is_fixed_at(Call& call) {
  return !is<RunTimeInt>(call.value("SIZE")) && call.integer("SIZE") == call.integer("N");
}

Value output(Call& call) {
  const auto* name = call.operand("X").as<Name>();
  if (name == nullptr && !call.has("NAME")) {
    fail(Fault::Malformed, call.expr().span, "`Output NAME.` or `Output VALUE as \"NAME\".`",
         "a value with no name");
  }
  TensorRef tensor = tensor_in(call.lazy("X"));
  if (!tensor) call.fail_type("X", "a tensor");
  if (tensor->term) call.fail(Fault::DependsOnIndex, "X", {}, "be an output");
  const TensorType type = tensor->type;
  const bool is_rounded = call.has("FORMAT") &&
                          (type.kind == Kind::Real || call.text("FORMAT") == name_of(DType::Bool));
  if (call.has("FORMAT") && !is_rounded && !is_stored_as_i32(call)) {
    call.fail(Fault::WrongType, "X", {}, "a tensor with a format", "of Real", "of Int");
  }
  call.interpreter().add_output(
      call.has("NAME") ? call.text("NAME") : name->text,
      is_rounded ? call.builder().round(tensor, call.format("FORMAT", type)) : call.lazy("X"),
      declared_storage(call, is_rounded ? with_kind(type, Kind::Real) : type));
  return {};
}

}  // namespace

TensorType fixed_type(Call& call) {
  const TensorType type = declared_type(call);
  for (const Extent& extent : type.shape) {
    if (!extent.is_fixed())
      call.interpreter().require_known(length_of(extent), call.operand("SHAPE").span);
  }
  return type;
}

void add_declarations(Vocabulary& vocabulary) {
  vocabulary.start_subject("New tensors");
  vocabulary.add("a|an <%SHAPE> tensor [of <:KIND>] [stored as <'FORMAT>]", plain_tensor)
      .about("Zeros, unless `--input` binds the name that `Let` gives it.",
             "Let Z be a 2 by 3 tensor of Real.")
      .role = Role::Declaration;
  const std::string storage =
      " [stored as <'FORMAT>] [counting from <#ORIGIN>] [with rows <#STRIDE> apart]";
  vocabulary.start_subject("Inputs, outputs and state");
  vocabulary.add("a|an <%SHAPE> input tensor [of <:KIND>]" + storage, input_tensor)
      .about("A tensor that the caller gives for each run.",
             "Let Tokens be a 1 by 8 input tensor of Int.")
      .role = Role::InputDeclaration;
  vocabulary
      .add(
          "a|an <%SHAPE> state tensor [of <:KIND>] [stored as <'FORMAT>] [with rows <#STRIDE> "
          "apart] [named <NAME>] [starting from|as|at <*START?>]",
          state_tensor)
      .about("A tensor that is kept between runs, and is zero at first unless it says.",
             "Let Cache be a 16 by 7 state tensor stored as f16.")
      .role = Role::StateDeclaration;
  vocabulary
      .add("a|an [trainable|learned] parameter [named <NAME>] starting from|as|at <*START?>",
           parameter)
      .about("State that an optimizer changes. One name is always one parameter.",
             "Let Gain be a parameter starting from X.")
      .role = Role::StateDeclaration;
  vocabulary
      .add("a|an <%SHAPE> parameter [named <NAME>] [starting from|as|at <*START?>]", parameter)
      .about("A parameter of that shape. It starts from zeros, a number or a tensor.",
             "Let Gain be a 1 by 7 parameter starting from 1.")
      .role = Role::StateDeclaration;
  vocabulary
      .add("the state named <NAME> [like <X>] [starting from|as|at <*START?>]",
           [](Call& call) { return named_state(call, /*is_parameter=*/false); })
      .about("The state or parameter of that name. If there is none yet, it is declared.",
             R"(Let Mean be the state named "mean" like X.)")
      .role = Role::StateDeclaration;
  vocabulary.add("a size up to <#N>", size)
      .about("The length of an axis, given for each run with no recompilation.",
             "Let tokens be a size up to 512.")
      .role = Role::Declaration;
  vocabulary.add("an input from <#LO> to <#HI>", scalar_input)
      .about("An Int that is given for each run.", "Let position be an input from 1 to 16.")
      .role = Role::Declaration;
  vocabulary.add("a|an Real input", real_input)
      .about("A single Real that is given for each run.", "Let rate be a Real input.")
      .role = Role::Declaration;
  vocabulary.add("a|an input Real", real_input).also("Let rate be an input Real.").role =
      Role::Declaration;
  vocabulary.add("<SIZE> is fixed at <N>", Level::Comparison, is_fixed_at)
      .about("Whether this compilation is for that size alone.",
             "Let n be a size up to 4. Show n is fixed at 1.");
  vocabulary.add("Output <*X> [as <NAME>]" + storage, Level::Sentence, output)
      .about("Makes X a result. Once there is one, only outputs and state are results.",
             R"(Output X + Y as "Total".)");
}

}  // namespace logos::frontend
