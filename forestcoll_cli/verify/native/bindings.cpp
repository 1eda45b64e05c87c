#include "interpreter.hpp"
#include "search.hpp"

NB_MODULE(_native, module) {
  module.def("interpret", [](nanobind::handle flat) { return forestcoll::Interpreter(flat).run(); });
  module.def("search", &forestcoll::search);
}
