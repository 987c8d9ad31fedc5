// logosc._core: the driver's classes, for the package's own Python. That has checked the options,
// made each tensor dense, and let only one thread at a time into an object.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <set>

#include "driver/callable.h"
#include "driver/models/pass.h"
#include "driver/models/predictor.h"
#include "driver/named_options.h"
#include "driver/reports/json.h"
#include "driver/transforms/plan_schedules.h"
#include "frontend/training.h"
#include "ir/formats.h"
#include "pytorch.h"
#include "runtime/formats/checkpoint.h"
#include "runtime/formats/generation_config.h"
#include "runtime/text/chat_session.h"
#include "runtime/text/stop_strings.h"

namespace logos::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using ArrayAnywhere = nb::ndarray<nb::ro, nb::c_contig>;
using ArraysByName = std::map<std::string, Array>;
using TextsByPath = std::map<std::string, std::string>;
using Tokens = std::vector<int64_t>;

using WithoutGil = nb::call_guard<LongWork>;

/// A read-only view, for as long as the array lives.
template <class AnyArray>
Tensor view_of_array(const AnyArray& array) {
  const ElementType* type = element_type(array.dtype());
  if (type == nullptr || array.size() == 0) throw nb::type_error("an unusable tensor");
  return view_of(type->dtype, array.data(), {array.shape_ptr(), array.ndim()});
}

TensorsByName views_of(const ArraysByName& arrays) {
  TensorsByName tensors;
  for (const auto& [name, array] : arrays) tensors[name] = view_of_array(array);
  return tensors;
}

nb::object to_python(const Tensor& tensor, bool for_torch) {
  if (for_torch) return PyTorch::instance().tensor_from(tensor);
  // NumPy has no bfloat16.
  return exported<nb::numpy>(tensor.dtype() == DType::BF16 ? tensor.converted(DType::F32) : tensor);
}

nb::dict to_python(const std::vector<NamedTensor>& results, bool for_torch) {
  nb::dict tensors;
  for (const auto& [name, tensor] : results) tensors[name.c_str()] = to_python(tensor, for_torch);
  return tensors;
}

/// What the options ask for, and the warnings that have come of it.
class Setup {
 public:
  explicit Setup(const nb::dict& options) {
    const auto get = [&]<class T>(const char* name, T otherwise) {
      return options.contains(name) ? nb::cast<T>(options[name]) : otherwise;
    };
    const auto text = [&](const char* name) { return get(name, std::string()); };

    const NamedOptions named{
        .target = get("target", options_.target),
        .arch = text("arch"),
        .launch = text("launch"),
        .cache_in = text("cache_in"),
        .threads = get("threads", 0),
        .simulate = get("simulate", false),
        .reverse_threads = false,
        .kernel_cache = get("kernel_cache", true),
        .fuse = get("fuse", true),
        .disabled = get("disable", std::vector<std::string>()),
        .class_folders = get("classes", std::vector<fs::path>()),
        .weights = text("weights_as"),
        .activations = text("activations_as"),
        .cache = text("cache_as"),
        .fast = get("fast", false),
        .tuning = get("tuning", true),
        .on_note = [warnings = warnings_](const std::string& text) { warnings->insert(text); }};
    options_ = compiler_options(named);

    environment_.settings = get("settings", environment_.settings);
    environment_.keep = get("keep", environment_.keep);
    entry_ = text("entry");
    environment_.warn = [warnings = warnings_](const Diagnostic& warning) {
      warnings->insert(render(warning));
    };
    apply_numerics(numerics_of(named), environment_);
  }

  Compiler compiler() const {
    static const auto kBuiltIn = Compiler({}).registry();
    Compiler compiler(options_, options_.class_folders.size() == 1 ? kBuiltIn : nullptr);
    check_schedules(options_, *compiler.registry());
    return compiler;
  }

  Environment environment(const Program* program = nullptr) const {
    Environment environment = environment_;
    if (!entry_.empty()) {
      environment.entry = entry_;
    } else if (program != nullptr && !entries_of(*program).empty()) {
      environment.entry = entries_of(*program).front();
    }
    return environment;
  }

  std::vector<std::string> warnings() const { return {warnings_->begin(), warnings_->end()}; }

 private:
  CompilerOptions options_;
  Environment environment_;
  std::string entry_;
  std::shared_ptr<std::set<std::string>> warnings_ = std::make_shared<std::set<std::string>>();
};

/// A parsed program, with the checkpoint that it reads, if any.
struct Parsed {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Checkpoint> checkpoint;

  Parsed(const std::string& path, const std::optional<std::string>& text,
         const std::optional<std::string>& model, const TextsByPath& modules)
      : checkpoint(model ? open_checkpoint(find_model(*model)) : nullptr) {
    if (text) {
      program = parse_text(*text, path, stdlib_folder(), [&](const fs::path& module) {
        const auto found = modules.find(module.string());
        return found == modules.end() ? std::nullopt : std::optional(found->second);
      });
    } else if (checkpoint && path.empty()) {
      const PassModel whole(find_model(*model), {}, 0);
      program = whole.program();
    } else {
      program = parse_file(path, stdlib_folder());
    }
  }

  Environment environment(const Setup& setup) const {
    Environment environment = setup.environment(program.get());
    environment.checkpoint = checkpoint.get();
    return environment;
  }
};

std::string report(const Compiler& compiler, const Graph& graph, const std::string& title,
                   bool as_json) {
  const Explanation explanation = explain(compiler, graph, title);
  return as_json ? to_json(std::vector{explanation}) : to_string(explanation);
}

nb::dict run(const Parsed& parsed, const Setup& setup, const ArraysByName& inputs,
             const nb::callable& show, bool for_torch) {
  Environment environment = parsed.environment(setup);
  environment.inputs = views_of(inputs);
  environment.show = [&](const std::string& line) {
    const nb::gil_scoped_acquire held;
    show(line);
  };
  const auto results = without_gil([&] {
    const Compiler compiler = setup.compiler();
    auto tensors = run_program(*parsed.program, environment, *compiler.make_engine());
    // A result may be an input, or another result.
    for (auto& [name, tensor] : tensors) tensor.mutable_bytes();
    return tensors;
  });
  return to_python(results, for_torch);
}

const Backward& or_forward(const Backward* backward) {
  static const Backward kForward;
  return backward != nullptr ? *backward : kForward;
}

nb::dict call(Callable& callable, const std::vector<Array>& arrays, const NumbersByName& numbers,
              bool for_torch, std::optional<int> threads, const Backward* backward) {
  std::vector<Tensor> inputs;
  for (const Array& array : arrays) inputs.push_back(view_of_array(array));
  const auto work = [&] { return callable.call(std::move(inputs), numbers, or_forward(backward)); };
  if (!for_torch) return to_python(without_gil(work), for_torch);
  const LentThreads lent = PyTorch::instance().lend(threads);
  return to_python(without_gil(work), for_torch);
}

/// A call on PyTorch's tensors and Python's ints that need no preparing. For any other arguments it
/// gives None, and leaves them to the package, which converts them or says what is wrong.
nb::object call_if_dense(Callable& callable, nb::handle tensors, nb::handle numbers,
                         std::optional<int> threads, bool by_name) {
  const bool is_list = nb::isinstance<nb::list>(tensors) || nb::isinstance<nb::tuple>(tensors);
  if (!is_list || !nb::isinstance<nb::dict>(numbers)) return nb::none();
  // Another thread may change the list during the call.
  const nb::tuple held(tensors);
  if (held.size() != callable.parameters().size()) return nb::none();
  const PyTorch& torch = PyTorch::instance();
  std::vector<Tensor> inputs;
  inputs.reserve(held.size());
  for (const Parameter& parameter : callable.parameters()) {
    std::optional<Tensor> input = torch.view(held[inputs.size()]);
    if (!input || std::ranges::count(parameter.dtypes, input->dtype()) == 0) return nb::none();
    const bool stands_for_column = parameter.rank == 2 && parameter.cols == 1 && input->cols() != 1;
    if (stands_for_column) return nb::none();
    inputs.push_back(std::move(*input));
  }
  NumbersByName given;
  for (const auto [key, value] : nb::borrow<nb::dict>(numbers)) {
    std::string name;
    if (!nb::try_cast(key, name) || !PyLong_CheckExact(value.ptr()) ||
        !nb::try_cast(value, given[name])) {
      return nb::none();
    }
  }

  const LentThreads lent = torch.lend(threads);
  auto results = without_gil([&] { return callable.call(std::move(inputs), given); });
  if (by_name) return to_python(results, /*for_torch=*/true);
  nb::list list;
  for (auto& [name, tensor] : results) list.append(torch.tensor_from(std::move(tensor)));
  return list;
}

/// `make_result` is given a result's name, dtype and shape. It keeps the tensor that it makes, and
/// returns its DLPack capsule.
void call_on_gpu(Callable& callable, const std::vector<ArrayAnywhere>& arrays,
                 const NumbersByName& numbers, int device, uintptr_t stream,
                 const nb::callable& make_result, const Backward* backward) {
  GpuCall gpu{{device, stream}, {}, {}};
  gpu.make_result = [&](const std::string& name, DType dtype, const std::vector<int64_t>& shape) {
    const nb::gil_scoped_acquire held;
    const nb::object made = make_result(name, element_type(dtype).name, shape);
    return static_cast<std::byte*>(
        nb::cast<nb::ndarray<nb::c_contig, nb::device::cuda>>(made, /*convert=*/false).data());
  };
  std::vector<Tensor> inputs;
  for (const ArrayAnywhere& array : arrays) {
    if (array.device_type() == nb::device::cuda::value) gpu.on_device.insert(inputs.size());
    inputs.push_back(view_of_array(array));
  }
  without_gil([&] { callable.call_on_gpu(std::move(inputs), numbers, gpu, or_forward(backward)); });
}

/// Each result's name, dtype and axes. An axis is a length, or the name of a size.
nb::list results_of(const Callable& callable) {
  const Graph& graph = callable.graph();
  const bool is_reference = callable.compiler().options().target == "reference";
  nb::list results;
  for (const Result& result : graph.results) {
    DType dtype = result.storage.is_i32 ? DType::I32 : format_of(graph, result.node);
    if (block_format(dtype) != nullptr) dtype = DType::F32;
    if (is_reference && graph[result.node].type.kind == Kind::Real) dtype = DType::F64;
    std::vector<std::variant<int64_t, std::string>> axes;
    for (const Extent& extent : graph[result.node].type.shape) {
      axes.emplace_back(extent.size);
      if (!extent.is_fixed()) axes.back() = graph.scalars[extent.scalar].name;
    }
    results.append(nb::make_tuple(result.name, element_type(dtype).name, axes));
  }
  return results;
}

/// They share the program's memory. Only PyTorch can hold those in bfloat16.
nb::dict weights_of(const Callable& callable, bool for_torch) {
  nb::dict weights;
  for (const auto& [name, tensor] : callable.weights())
    weights[name.c_str()] = to_python(tensor, for_torch || tensor.dtype() == DType::BF16);
  return weights;
}

void bind_errors(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "logosc.Error", "A fault in a program or its data, in the compiler's words.", nullptr,
      nullptr);
  module.attr("Error") = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* payload) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      // It may quote a file that is not UTF-8.
      const std::string_view text = error.what();
      const nb::object message =
          nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
      PyErr_SetObject(static_cast<PyObject*>(payload), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type);
}

void bind_programs(nb::module_& module) {
  nb::class_<Setup>(module, "Setup").def(nb::init<nb::dict>()).def("warnings", &Setup::warnings);
  nb::class_<Parsed>(module, "Parsed")
      .def(nb::init<std::string, std::optional<std::string>, std::optional<std::string>,
                    TextsByPath>(),
           "path"_a, "text"_a.none(), "model"_a.none(), "modules"_a = TextsByPath(), WithoutGil())
      .def("texts", [](const Parsed& self) { return own_modules_of(*self.program); });
  nb::class_<Backward>(module, "Backward")
      .def(nb::init<std::vector<std::string>, std::vector<std::string>>(), "inputs"_a, "results"_a);
  module.def("run", run, "parsed"_a, "setup"_a, "inputs"_a.noconvert(), "show"_a, "for_torch"_a);

  const auto save = [](const fs::path& path, const ArraysByName& tensors) {
    write_safetensors(path, views_of(tensors));
  };
  module.def("write_safetensors", save, "path"_a, "tensors"_a.noconvert());

  nb::class_<Parameter>(module, "Parameter")
      .def_ro("name", &Parameter::name)
      .def_ro("cols", &Parameter::cols)
      .def_ro("rank", &Parameter::rank)
      .def_prop_ro("dtypes", [](const Parameter& parameter) {
        std::vector<std::string> names;
        for (const DType dtype : parameter.dtypes) names.emplace_back(element_type(dtype).name);
        return names;
      });

  const auto construct = [](Callable* self, const Parsed& parsed, const Setup& setup,
                            const ArraysByName& weights, bool parameters_are_inputs) {
    new (self)
        Callable(setup.compiler(), parsed.program, parsed.environment(setup), views_of(weights),
                 parameters_are_inputs ? OwnParameters::Inputs : OwnParameters::State);
  };
  const auto state = [](Callable& self) {
    return to_python(without_gil([&] { return self.state(); }), /*for_torch=*/false);
  };
  const auto set_state = [](Callable& self, const ArraysByName& arrays) {
    without_gil([&] { self.set_state(views_of(arrays)); });
  };
  const auto starts = [](const Callable& self) {
    return to_python(self.starts(), /*for_torch=*/false);
  };
  const auto explain = [](const Callable& self, const std::string& title, bool as_json) {
    return report(self.compiler(), self.graph(), title, as_json);
  };
  nb::class_<Callable>(module, "Callable")
      .def("__init__", construct, "parsed"_a, "setup"_a, "weights"_a.noconvert(),
           "parameters_are_inputs"_a, nb::keep_alive<1, 2>(), WithoutGil())
      .def("parameters", &Callable::parameters)
      .def("numbers", &Callable::numbers)
      .def("sizes", &Callable::sizes)
      .def("results", results_of)
      .def("weights", weights_of)
      .def("starts", starts)
      .def("changes_state", [](const Callable& self) { return !self.graph().updates.empty(); })
      .def("state", state)
      .def("set_state", set_state, "tensors"_a.noconvert())
      .def("call", call, "inputs"_a.noconvert(), "numbers"_a, "for_torch"_a, "threads"_a.none(),
           "backward"_a.none())
      .def("call_if_dense", call_if_dense, "tensors"_a.none(), "numbers"_a.none(),
           "threads"_a.none(), "by_name"_a)
      .def("call_on_gpu", call_on_gpu, "inputs"_a.noconvert(), "numbers"_a, "device"_a, "stream"_a,
           "make_result"_a, "backward"_a.none())
      .def("reset", &Callable::reset, WithoutGil())
      .def("explain", explain, WithoutGil());
}

void bind_models(nb::module_& module) {
  module.def("find_model", find_model, WithoutGil());
  module.def("end_tokens", end_tokens, WithoutGil());
  const nb::class_<op::Sample> sample(module, "Sampling");
  const auto sampling = [](const GenerationConfig& self, std::optional<double> temperature,
                           std::optional<int64_t> top_k, std::optional<double> top_p,
                           std::optional<double> min_p, std::optional<double> penalty) {
    return self.sampling({temperature, top_k, top_p, min_p, penalty});
  };
  nb::class_<GenerationConfig>(module, "GenerationConfig")
      .def(nb::init<>())
      .def(nb::init<fs::path>())
      .def("sampling", sampling, "temperature"_a.none(), "top_k"_a.none(), "top_p"_a.none(),
           "min_p"_a.none(), "penalty"_a.none())
      .def("max_tokens", &GenerationConfig::max_tokens);

  const auto construct = [](Predictor* self, const fs::path& folder, const Setup& setup,
                            const std::optional<fs::path>& program, int64_t context,
                            int64_t block) {
    new (self) Predictor(setup.compiler(), folder,
                         {.program = program.value_or(""),
                          .environment = setup.environment(),
                          .context = context,
                          .block = block});
  };
  const auto advance = [](Predictor& self, const Tokens& text, const op::Sample& sampling,
                          uint64_t seed) { return self.advance(text, sampling, seed); };
  const auto logits = [](Predictor& self, const Tokens& text, bool for_torch) {
    return to_python(without_gil([&] { return self.logits(text); }), for_torch);
  };
  const auto explain = [](const Predictor& self, const std::string& title, bool as_json,
                          bool many_rows) {
    const Trace& trace = self.model().trace(many_rows ? ModelStep::LastRow : ModelStep::OneRow);
    return report(self.compiler(), trace.graph, title, as_json);
  };
  nb::class_<Predictor>(module, "Predictor")
      .def("__init__", construct, "folder"_a, "setup"_a, "program"_a.none(), "context"_a, "block"_a,
           WithoutGil())
      .def("context", [](const Predictor& self) { return self.model().context(); })
      .def("advance", advance, WithoutGil())
      .def("logits", logits)
      .def("start_batch", &Predictor::start_batch, nb::rv_policy::reference, WithoutGil())
      .def("explain", explain, WithoutGil());
}

void bind_batch(nb::module_& module) {
  const auto add = [](Batch& self, const Tokens& prompt, int64_t max_tokens, const Tokens& ends,
                      const op::Sample& sampling, uint64_t seed) {
    return self.add({prompt, max_tokens, ends, {sampling, seed}});
  };
  const auto step = [](Batch& self) {
    std::vector<std::pair<RequestId, std::optional<int64_t>>> tokens;
    for (const Report& report : self.step()) {
      if (report.failure) throw Error(*report.failure);
      if (report.token) tokens.emplace_back(report.request, report.token->token);
      if (report.stop) tokens.emplace_back(report.request, std::nullopt);
    }
    return tokens;
  };
  nb::class_<Batch>(module, "Batch")
      .def("add", add, WithoutGil())
      .def("step", step, WithoutGil())
      .def("cancel", &Batch::cancel)
      .def("is_idle", &Batch::is_idle);
}

void bind_text(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(nb::init<fs::path>(), WithoutGil())
      .def("encode", &Tokenizer::encode)
      .def("encode_prompt", &Tokenizer::encode_prompt)
      .def("encode_plain",
           [](const Tokenizer& self, const std::string& text) {
             return self.encode_passages(std::array{Passage{text}});
           })
      .def("decode", [](const Tokenizer& self, const Tokens& ids) { return self.decode(ids); });
  module.def("check_stop_strings", check_stop_strings);
  nb::class_<StoppingStream>(module, "StoppingStream")
      .def(nb::init<Tokenizer, std::vector<std::string>>())
      .def("push", &StoppingStream::push)
      .def("finish", &StoppingStream::finish)
      .def("has_stopped", &StoppingStream::has_stopped);

  const auto render = [](const ChatFormat& self, const std::string& json) {
    return self.render(parse_conversation(json));
  };
  const auto encode = [](const ChatFormat& self, const Tokenizer& tokenizer,
                         const std::string& json) {
    return self.encode(tokenizer, parse_conversation(json));
  };
  nb::class_<ChatFormat>(module, "ChatFormat")
      .def(nb::init<fs::path, std::string>())
      .def("render", render, WithoutGil())
      .def("encode", encode, WithoutGil())
      .def("end_tokens", &ChatFormat::end_tokens);
  const auto after = [](const ChatSession& self, const Tokens& reply, const std::string& user) {
    return self.after(reply, user);
  };
  nb::class_<ChatSession>(module, "ChatSession")
      .def(nb::init<ChatFormat, Tokenizer, std::optional<std::string>>(), "format"_a, "tokenizer"_a,
           "system"_a.none())
      .def("after", after, WithoutGil())
      .def("prompt", &ChatSession::prompt);
}

}  // namespace
}  // namespace logos::python

NB_MODULE(_core, module) {
  // What a daemon thread or another library still holds at exit is no leak of ours.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = LOGOS_VERSION;
  logos::python::bind_errors(module);
  logos::python::bind_programs(module);
  logos::python::bind_models(module);
  logos::python::bind_batch(module);
  logos::python::bind_text(module);
}
