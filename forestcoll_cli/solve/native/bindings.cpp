#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "kernels.hpp"

namespace nb = nanobind;
using namespace forestcoll;

void forestcoll::stop_if_interrupted() {
  if (PyErr_CheckSignals()) throw nb::python_error();
}

NB_MODULE(_native, module) {
  module.def("violated_cuts", &violated_cuts);

  nb::class_<TreeGrower>(module, "TreeGrower")
      .def(nb::init<Indices, Indices, Amounts, Amounts>())
      .def_ro("capacities", &TreeGrower::capacities)
      .def_ro("pending", &TreeGrower::pending)
      .def("add_cut", &TreeGrower::add_cut)
      .def("grow", &TreeGrower::grow)
      .def("room_for", &TreeGrower::room_for)
      .def("take", &TreeGrower::take);

  module.def("grow_in_layers", [](const Indices& first_arc, const Indices& tails,
                                  const Indices& first_pool, const Amounts& spare,
                                  const Indices& roots, const Indices& groups, int depth_limit) {
    auto* arcs = new Indices(
        grow_in_layers(first_arc, tails, first_pool, spare, roots, groups, depth_limit));
    nb::capsule owner(arcs, [](void* held) noexcept { delete static_cast<Indices*>(held); });
    return nb::ndarray<nb::numpy, std::int32_t>(arcs->data(), {first_pool.size(), roots.size()},
                                                owner);
  });
}
