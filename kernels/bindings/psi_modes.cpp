// The actively secure intersection and that of two servers, in the Python module.
// core/_kernels.pyi describes them.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "active/bin_sizes.h"
#include "active/pir_psi.h"
#include "active/psi.h"
#include "base/core.h"
#include "transport/tls_stream.h"

namespace py = pybind11;

namespace obliq {
namespace {

using active::PirQuery;
using active::PirShape;
using active::PirTable;
using active::PsiTerms;
using transport::Seconds;
using transport::Traffic;
using Digests = py::array_t<i16, py::array::c_style>;

Buffer<Block> items_of(const Digests& digests) {
  if (digests.ndim() != 2 || digests.shape(1) * sizeof(i16) != sizeof(Block)) {
    throw py::value_error("a set is an array of digests");
  }
  Buffer<Block> items(digests.shape(0));
  std::copy_n(reinterpret_cast<const u8*>(digests.data()), digests.nbytes(),
              reinterpret_cast<u8*>(items.data()));
  return items;
}

py::bytes bytes_of(const std::vector<u8>& flags) {
  return {reinterpret_cast<const char*>(flags.data()), flags.size()};
}

PsiTerms checked_terms(size_t client_items, size_t server_items, double epsilon) {
  const PsiTerms terms{{client_items, server_items}, epsilon};
  terms.validate();
  return terms;
}

// One party's end of one query. One thread uses it, and any other may cancel it.
class SetChannel {
 public:
  SetChannel(int socket, double timeout, double phase_timeout, const py::object& tls)
      : channel_(stream_of(socket, tls), Seconds(timeout)), phase_timeout_(phase_timeout) {
    if (!(timeout > 0 && phase_timeout > 0)) throw py::value_error("a timeout must be positive");
  }

  void cancel() { channel_.fail("the query was cancelled"); }

  // After a failure the connection stays failed, so a peer that was caught gets no second guess.
  template <class Work>
  Traffic phase(size_t limit, Work work) {
    const py::gil_scoped_release release;
    channel_.begin_phase(limit, phase_timeout_);
    try {
      const Core core(Priority::kOnline);
      transport::Flight flight(channel_, 0);
      work(flight);
    } catch (...) {
      channel_.fail("this connection failed earlier");
      throw;
    }
    return channel_.traffic();
  }

  Traffic setup(bool server) {
    return phase(ot::Seeds::kTrafficLimit, [&](transport::Flight& flight) {
      seeds_ = std::make_unique<ot::Seeds>(flight, server ? Role::kServer : Role::kClient);
    });
  }

  Traffic intersect(const Digests& digests, size_t peer_items, double epsilon) {
    const std::unique_ptr<ot::Seeds> seeds = std::move(seeds_);
    if (!seeds) throw PlanError("an actively secure intersection needs a set-up before each run");
    const Buffer<Block> items = items_of(digests);
    const bool is_client = seeds->role == Role::kClient;
    const PsiTerms terms = is_client ? checked_terms(items.size(), peer_items, epsilon)
                                     : checked_terms(peer_items, items.size(), epsilon);
    return phase(terms.traffic_limit(), [&](transport::Flight& flight) {
      if (is_client) {
        answer_ = active::query_set(flight, *seeds, terms, items.data());
      } else {
        active::serve_set(flight, *seeds, terms, items.data());
      }
    });
  }

  py::bytes matches() const {
    if (answer_.own.size() == 0) throw PlanError("only a client whose run has ended has matches");
    return bytes_of(answer_.matches());
  }

 private:
  static std::unique_ptr<transport::Stream> stream_of(int socket, const py::object& tls) {
    if (tls.is_none()) return std::make_unique<transport::SocketStream>(socket);
    return std::make_unique<transport::TlsStream>(
        socket, tls.attr("records").cast<std::shared_ptr<transport::TlsRecords>>());
  }

  transport::Channel channel_;
  Seconds phase_timeout_;
  std::unique_ptr<ot::Seeds> seeds_;
  active::SetAnswer answer_;
};

unsigned server_of(unsigned role) {
  if (role != 1 && role != 2) throw py::value_error("a role is 1 or 2");
  return role - 1;
}

size_t checked_batches(size_t batches) {
  if (batches < 1 || batches > PirShape::kMaxBatches) throw PlanError("too many batches, or none");
  return batches;
}

void bind_two_servers(py::module_& module) {
  py::class_<PirTable> table(module, "PirTable");
  table.attr("MAX_ITEMS") = PirShape::kMaxServed;
  table
      .def(py::init([](const Digests& digests) {
        Buffer<Block> items = items_of(digests);
        const py::gil_scoped_release release;
        return std::make_unique<PirTable>(std::move(items));
      }))
      .def("__len__", &PirTable::count)
      .def("query_memory",
           [](const PirTable& self, size_t batches) {
             return self.shape().request_bytes(batches) + 3 * PirShape::answer_bytes(batches);
           })
      .def("answer", [](const PirTable& self, SetChannel& channel, unsigned role,
                        const std::string& secret, size_t batches) {
        const unsigned server = server_of(role);
        return channel.phase(
            self.shape().request_bytes(checked_batches(batches)), [&](auto& flight) {
              self.answer(flight, server, std::as_bytes(std::span(secret)), batches);
            });
      });

  py::class_<PirQuery> query(module, "PirQuery");
  query.attr("BATCH") = PirShape::kBatch;
  query.attr("MAX_BATCHES") = PirShape::kMaxBatches;
  query
      .def(py::init([](const Digests& digests, size_t served) {
        const Buffer<Block> items = items_of(digests);
        const py::gil_scoped_release release;
        return std::make_unique<PirQuery>(std::span(items.data(), items.size()), served);
      }))
      .def("ask",
           [](PirQuery& self, SetChannel& channel, unsigned role) {
             const unsigned server = server_of(role);
             return channel.phase(self.answer_bytes(),
                                  [&](auto& flight) { self.ask(flight, server); });
           })
      .def("matches", [](const PirQuery& self) -> py::object {
        const auto found = self.matches();
        return found ? py::object(bytes_of(*found)) : py::none();
      });
}

}  // namespace

void bind_psi_modes(py::module_& module) {
  py::class_<SetChannel> channel(module, "SetChannel");
  channel.attr("MAX_ITEMS") = PsiTerms::kMaxItems;
  channel.attr("EPSILON_RANGE") =
      py::make_tuple(active::BinSizes::kLeastEpsilon, active::BinSizes::kMostEpsilon);
  channel
      .def(py::init<int, double, double, const py::object&>(), py::arg("fd"), py::kw_only(),
           py::arg("timeout"), py::arg("phase_timeout"), py::arg("tls") = py::none())
      .def("cancel", &SetChannel::cancel)
      .def("setup", &SetChannel::setup, py::kw_only(), py::arg("server"))
      .def("intersect", &SetChannel::intersect)
      .def("matches", &SetChannel::matches)
      .def_static("server_memory", [](size_t client_items, size_t server_items) {
        return checked_terms(client_items, server_items, 0).server_memory();
      });
  bind_two_servers(module);
}

}  // namespace obliq
