// logosc._core, and its bindings for programs. The package's Python has already checked the options
// and made each tensor dense, and it lets only one thread at a time into an object.
#include <algorithm>

#include "driver/callable.h"
#include "driver/models/pass.h"
#include "frontend/training.h"
#include "ir/formats.h"
#include "models.h"
#include "pytorch.h"
#include "runtime/formats/checkpoint.h"
#include "setup.h"

namespace logos::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using ArrayAnywhere = nb::ndarray<nb::ro, nb::c_contig>;
using ArraysByName = std::map<std::string, Array>;
using TextsByPath = std::map<std::string, std::string>;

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

nb::dict to_python(const std::vector<NamedTensor>& results, bool for_torch) {
  nb::dict tensors;
  for (const auto& [name, tensor] : results)
    tensors[name.c_str()] = tensor_to_python(tensor, for_torch);
  return tensors;
}

/// A parsed program, with the checkpoint that it reads, if any.
struct Parsed {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Checkpoint> checkpoint;

  Parsed(const std::string& path, const std::optional<std::string>& text,
         const std::optional<std::string>& model, const TextsByPath& modules) {
    const fs::path folder = model ? find_model(*model) : "";
    if (model) checkpoint = open_checkpoint(folder);
    if (text) {
      program = parse_text(*text, path, stdlib_folder(), [&](const fs::path& module) {
        const auto found = modules.find(module.string());
        return found == modules.end() ? std::nullopt : std::optional(found->second);
      });
    } else if (checkpoint && path.empty()) {
      program = one_pass_program_for(*checkpoint, folder, "");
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
    weights[name.c_str()] = tensor_to_python(tensor, for_torch || tensor.dtype() == DType::BF16);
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

}  // namespace
}  // namespace logos::python

NB_MODULE(_core, module) {
  // What a daemon thread or another library still holds at exit is no leak of ours.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = LOGOS_VERSION;
  module.attr("TARGETS") = logos::target_names();
  logos::python::bind_errors(module);
  logos::python::bind_programs(module);
  logos::python::bind_models(module);
}
