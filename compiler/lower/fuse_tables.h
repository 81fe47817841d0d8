#pragma once

#include "compiler/ir/graph.h"
#include "compiler/machine/target.h"

namespace thimble {

// Makes one TabledLayer of each int8 conv2d or linear and the function that alone reads it, where
// that is faster on the target. It heeds no thrift, so --flash compares programs node by node.
Graph fuse_tables(Graph graph, Target target);

}  // namespace thimble
