// The Python module. core/_kernels.pyi describes it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <ctime>
#include <future>
#include <variant>

#include "base/threads.h"
#include "bindings/sets.h"
#include "executor/checkpoint.h"
#include "executor/session.h"
#include "ot/emp_ferret.h"
#include "simd/dispatch.h"
#include "transport/tls_stream.h"

namespace py = pybind11;

namespace obliq {

void bind_active_memory(py::module_& module);  // in active.cpp
void bind_limits(py::module_& module);         // in limits.cpp
void bind_psi_modes(py::module_& module);      // in psi_modes.cpp
void bind_tls(py::module_& module);            // in tls.cpp

namespace {

using Integers = py::array_t<i64, py::array::c_style | py::array::forcecast>;

constexpr std::chrono::milliseconds kSignalInterval{100};

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// Runs `work` without the GIL, until Ctrl-C or until it has computed for `seconds`.
template <class Work>
auto interruptible(Work work, double seconds = INFINITY) {
  const double limit = thread_seconds() + seconds;
  auto next = std::chrono::steady_clock::now() + kSignalInterval;
  const Checkpoint checkpoint([&] {
    if (std::chrono::steady_clock::now() < next) return;
    if (thread_seconds() > limit) throw PlanError("it takes too long to check");
    const py::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    next = std::chrono::steady_clock::now() + kSignalInterval;
  });
  const py::gil_scoped_release release;
  return work();
}

std::shared_ptr<Schedule> make_schedule(const py::sequence& registers,
                                        const py::sequence& instructions, bool few_bytes,
                                        double seconds) {
  using Attribute = std::variant<i64, std::vector<i64>>;
  using Indices = std::vector<size_t>;
  using Entry = std::tuple<std::string, Indices, Indices, py::object>;
  std::vector<Register> values;
  std::vector<Statement> statements;
  try {
    for (const auto& [size, ring] : registers.cast<std::vector<std::pair<size_t, unsigned>>>()) {
      values.push_back({size, ring});
    }
    for (auto& [op, inputs, outputs, attributes] : instructions.cast<std::vector<Entry>>()) {
      auto& statement = statements.emplace_back(Statement{op, inputs, outputs, {}});
      for (auto& [name, value] : py::dict(attributes).cast<std::map<std::string, Attribute>>()) {
        statement.attributes[name] =
            value.index() == 0 ? std::vector{std::get<0>(value)} : std::move(std::get<1>(value));
      }
    }
  } catch (const py::cast_error&) {
    throw PlanError("a register or an instruction holds something other than 64-bit integers");
  }
  return interruptible(
      [&] {
        return std::make_shared<Schedule>(std::move(values), std::move(statements), few_bytes);
      },
      seconds);
}

template <class T>
std::span<const T> span_of(const py::array& array) {
  return {static_cast<const T*>(array.data()), static_cast<size_t>(array.size())};
}

// The arrays are borrowed, not copied.
std::vector<Weight> weights_of(const std::vector<py::array>& arrays) {
  std::vector<Weight> weights;
  for (const py::array& array : arrays) {
    const bool aligned =
        reinterpret_cast<size_t>(array.data()) % std::max<size_t>(array.itemsize(), 1) == 0;
    if (aligned && py::isinstance<py::array_t<i16, py::array::c_style>>(array)) {
      weights.push_back({span_of<i16>(array), {}});
    } else if (aligned && py::isinstance<py::array_t<i64, py::array::c_style>>(array)) {
      weights.push_back({{}, span_of<i64>(array)});
    } else {
      throw PlanError("weights must be aligned, contiguous arrays of int16 or int64");
    }
  }
  return weights;
}

std::vector<std::span<const i64>> spans_of(const std::vector<Integers>& arrays) {
  std::vector<std::span<const i64>> spans(arrays.size());
  std::ranges::transform(arrays, spans.begin(), span_of<i64>);
  return spans;
}

py::list arrays_of(const std::vector<std::vector<i64>>& outputs) {
  py::list arrays;
  for (const auto& output : outputs) {
    arrays.append(Integers(static_cast<py::ssize_t>(output.size()), output.data()));
  }
  return arrays;
}

// Rows of two words, in the buffer's own memory.
py::array_t<u64> array_of(Buffer<Block> blocks) {
  auto kept = std::make_unique<Buffer<Block>>(std::move(blocks));
  const py::capsule owner(kept.get(), [](void* own) { delete static_cast<Buffer<Block>*>(own); });
  const Buffer<Block>& owned = *kept.release();
  return py::array_t<u64>({owned.size(), size_t{2}}, reinterpret_cast<const u64*>(owned.data()),
                          owner);
}

std::map<std::string, ot::Backend> ot_backends() {
  std::map<std::string, ot::Backend> backends{{"auto", ot::Backend::kAutomatic},
                                              {"softspoken", ot::Backend::kSoftSpoken},
                                              {"ferret", ot::Backend::kFerret}};
  if (ot::has_emp()) backends["emp"] = ot::Backend::kEmp;
  return backends;
}

std::unique_ptr<Session> make_session(int socket, bool server, double timeout, double phase_timeout,
                                      const py::object& tls, const std::string& backend) {
  if (!(timeout > 0 && phase_timeout > 0)) throw py::value_error("a timeout must be positive");
  if (!ot_backends().contains(backend)) throw py::value_error("this build lacks that OT back end");
  std::unique_ptr<transport::Stream> stream;
  if (tls.is_none()) {
    stream = std::make_unique<transport::SocketStream>(socket);
  } else {
    auto records = tls.attr("records").cast<std::shared_ptr<transport::TlsRecords>>();
    stream = std::make_unique<transport::TlsStream>(socket, std::move(records));
  }
  return std::make_unique<Session>(std::move(stream), server ? Role::kServer : Role::kClient,
                                   transport::Seconds(timeout), transport::Seconds(phase_timeout),
                                   ot_backends().at(backend));
}

// Runs a phase on a thread of its own, so that this one can take Ctrl-C and report progress.
template <class Phase>
auto supervised(Session& session, const py::object& progress, Phase phase) {
  auto result = std::async(std::launch::async, std::move(phase));
  const auto wait = [&] {
    const py::gil_scoped_release release;
    if (result.wait_for(kSignalInterval) != std::future_status::ready) return false;
    result.wait();  // joins the thread, which may need the GIL to end
    return true;
  };
  try {
    while (!wait()) {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      if (!progress.is_none()) progress(std::min(session.progress(), 1.0));
    }
  } catch (const py::error_already_set&) {
    session.cancel();
    while (!wait()) {
    }
    throw;
  }
  return result.get();
}

void bind_schedule(py::module_& module) {
  py::class_<State>(module, "State").def(py::init());
  py::class_<transport::Traffic>(module, "Traffic")
      .def_readonly("bytes", &transport::Traffic::bytes)
      .def_readonly("rounds", &transport::Traffic::rounds);
  py::class_<Cost>(module, "Cost")
      .def_readonly("protocol", &Cost::protocol)
      .def_readonly("reply_bytes", &Cost::reply_bytes)
      .def_readonly("offline_bytes", &Cost::offline_bytes)
      .def_readonly("online_bytes", &Cost::online_bytes)
      .def_readonly("rounds", &Cost::rounds)
      .def_readonly("rounds_by_shares", &Cost::rounds_by_shares)
      .def_readonly("withstands_cheating", &Cost::withstands_cheating);
  py::class_<Schedule, std::shared_ptr<Schedule>>(module, "Schedule")
      .def(py::init(&make_schedule), py::arg("registers"), py::arg("instructions"), py::kw_only(),
           py::arg("few_bytes"), py::arg("seconds") = INFINITY)
      .def_property_readonly("costs", &Schedule::costs)
      .def_property_readonly("offline",
                             [](const Schedule& self) { return self.offline().traffic(); })
      .def_property_readonly("replies", &Replies::traffic)
      .def_property_readonly("online", &Schedule::online)
      .def_property_readonly("stock_bytes", &Schedule::stock_bytes)
      .def_property_readonly("runs", &Schedule::runs)
      .def_property_readonly("block_bytes", &Schedule::block_bytes)
      .def_property_readonly("state_bytes", &Schedule::state_bytes)
      .def_property_readonly("catch_up_bytes", &Schedule::catch_up_bytes)
      .def_property_readonly("price", &Schedule::price)
      .def_property_readonly("failure", &Schedule::failure)
      .def_property_readonly("input_sizes", &Schedule::input_sizes)
      .def_property_readonly("output_sizes", &Schedule::output_sizes)
      .def(
          "simulate",
          [](const Schedule& self, const std::vector<py::array>& arrays,
             const std::vector<Integers>& inputs, State* state) {
            const auto weights = weights_of(arrays);
            const auto spans = spans_of(inputs);
            Party party{.role = Role::kServer, .weights = weights, .inputs = spans, .state = state};
            interruptible([&] { self.simulate(party); });
            if (party.placement_failed) throw PlacementError();
            return arrays_of(party.outputs);
          },
          py::arg("weights"), py::arg("inputs"), py::arg("state") = py::none());
  py::class_<EncodedWeights, std::shared_ptr<EncodedWeights>>(module, "EncodedWeights")
      .def(py::init([](std::shared_ptr<Schedule> schedule, const std::vector<py::array>& arrays,
                       const std::vector<std::shared_ptr<EncodedWeights>>& siblings) {
             require(std::ranges::count(siblings, nullptr) == 0, "a sibling is None");
             const std::shared_ptr<const void> owner(new std::vector(arrays), [](auto* kept) {
               const py::gil_scoped_acquire acquire;
               delete kept;
             });
             auto weights = weights_of(arrays);
             return interruptible([&] {
               return std::make_shared<EncodedWeights>(std::move(schedule), std::move(weights),
                                                       owner, siblings);
             });
           }),
           py::arg("schedule").none(false), py::arg("weights"), py::arg("siblings") = py::tuple());
}

void bind_session(py::module_& module) {
  py::class_<Stock>(module, "Stock").def_readonly("turn", &Stock::turn);
  py::class_<Session>(module, "Session")
      .def(py::init(&make_session), py::arg("fd"), py::kw_only(), py::arg("server"),
           py::arg("timeout"), py::arg("phase_timeout") = transport::kForever.count(),
           py::arg("tls") = py::none(), py::arg("ot") = "auto")
      .def("setup",
           [](Session& self) {
             supervised(self, py::none(), [&] { self.setup(); });
             return self.traffic();
           })
      .def(
          "introduce",
          [](Session& self, const std::shared_ptr<Schedule>& schedule,
             const std::shared_ptr<EncodedWeights>& weights) {
            supervised(self, py::none(), [&] { self.introduce(schedule, weights); });
            return self.traffic();
          },
          py::arg("schedule").none(false), py::arg("weights"))
      .def(
          "prepare",
          [](Session& self, const std::shared_ptr<Schedule>& schedule,
             const std::shared_ptr<EncodedWeights>& weights, const py::object& progress) {
            Stock stock =
                supervised(self, progress, [&] { return self.prepare(schedule, weights); });
            if (!progress.is_none()) progress(1.0);
            return std::pair(std::move(stock), self.traffic());
          },
          py::arg("schedule").none(false), py::arg("weights"), py::arg("progress") = py::none())
      .def(
          "prepare_many",
          [](Session& self, const std::shared_ptr<Schedule>& schedule,
             const std::shared_ptr<EncodedWeights>& weights, size_t queries,
             const py::object& progress) {
            auto stocks = supervised(self, progress,
                                     [&] { return self.prepare_many(schedule, weights, queries); });
            if (!progress.is_none()) progress(1.0);
            return std::pair(std::move(stocks), self.traffic());
          },
          py::arg("schedule").none(false), py::arg("weights"), py::arg("queries"),
          py::arg("progress") = py::none())
      .def(
          "draw_cots",
          [](Session& self, size_t count) {
            auto [cots, delta] =
                supervised(self, py::none(), [&] { return self.draw_cots(count); });
            const py::array_t<u8> choices(static_cast<py::ssize_t>(cots.choices.size()),
                                          cots.choices.data());
            return py::make_tuple(
                array_of(std::move(cots.keys.size() > 0 ? cots.keys : cots.chosen)), choices,
                std::pair<u64, u64>(u64{delta[0]}, u64{delta[1]}), self.traffic());
          },
          py::arg("count"))
      .def(
          "run",
          [](Session& self, Stock& stock, const std::vector<Integers>& inputs, State* state) {
            const auto spans = spans_of(inputs);
            const auto outputs =
                supervised(self, py::none(), [&] { return self.run(stock, spans, state); });
            return std::pair(arrays_of(outputs), self.traffic());
          },
          py::arg("stock"), py::arg("inputs"), py::arg("state") = py::none())
      .def(
          "run_many",
          [](Session& self, const std::vector<Stock*>& stocks,
             const std::vector<std::vector<Integers>>& queries, State* state) {
            std::vector<std::vector<std::span<const i64>>> spans;
            spans.reserve(queries.size());
            for (const auto& inputs : queries) spans.push_back(spans_of(inputs));
            const std::vector<Session::Inputs> inputs(spans.begin(), spans.end());
            const auto answers =
                supervised(self, py::none(), [&] { return self.run_many(stocks, inputs, state); });
            py::list listed;
            for (const auto& outputs : answers) {
              listed.append(outputs ? py::object(arrays_of(*outputs)) : py::object(py::none()));
            }
            return std::pair(listed, self.traffic());
          },
          py::arg("stocks"), py::arg("queries"), py::arg("state") = py::none())
      .def("discard", &Session::discard, py::arg("stock"))
      .def("join", &Session::join, py::arg("maker"))
      .def("cancel", &Session::cancel)
      .def("require_own_process", &Session::require_own_process);
}

}  // namespace
}  // namespace obliq

PYBIND11_MODULE(_kernels, module) {
  module.attr("WIRE_VERSION") = obliq::kWireVersion;
  module.attr("MAX_TOGETHER") = obliq::Session::kMaxTogether;
  py::list backends;
  for (const auto& entry : obliq::ot_backends()) backends.append(entry.first);
  module.attr("OT_BACKENDS") = backends;
  py::register_exception<obliq::PlanError>(module, "PlanError", PyExc_ValueError);
  py::register_exception<obliq::LinkError>(module, "LinkError", PyExc_RuntimeError);
  py::register_exception<obliq::PlacementError>(module, "PlacementError", PyExc_RuntimeError);
  py::register_exception<obliq::ForkError>(module, "ForkError", PyExc_RuntimeError);
  obliq::bind_schedule(module);
  obliq::bind_limits(module);
  obliq::bind_sets(module.def_submodule("sets"));
  obliq::bind_tls(module);
  obliq::bind_session(module);
  obliq::bind_active_memory(module);
  obliq::bind_psi_modes(module);
  module.def("instruction_sets", &obliq::simd::instruction_sets);
  module.def("use_instruction_set", &obliq::simd::use_instruction_set, py::arg("name"));
  module.def("threads", &obliq::thread_count);
  module.def("set_threads", &obliq::set_thread_count, py::arg("count"));
}
