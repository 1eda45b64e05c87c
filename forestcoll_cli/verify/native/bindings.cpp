#include "interpreter.hpp"
#include "search.hpp"

NB_MODULE(_native, module) {
  module.def("interpret", [](nanobind::handle tape) { return forestcoll::Interpreter(tape).run(); });
  module.def("search", &forestcoll::search);
}
