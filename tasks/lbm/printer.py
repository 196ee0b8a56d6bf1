"""Prints one cell's assignments through pystencils, as C++ that fits any number type.

pystencils' own loops ignore alignment and non-temporal stores and know few instruction sets. So we
take its syntax tree for the loop body alone. With `auto` variables and `real` constants, the same
statements serve float32, float64, SIMD vectors and GPU threads.
"""

from collections.abc import Iterable, Mapping

import pystencils as ps
import sympy as sp
from pystencils.backend.ast import PsAstNode
from pystencils.backend.ast.expressions import PsConstantExpr, PsDiv, PsSymbolExpr
from pystencils.backend.ast.structural import PsDeclaration
from pystencils.backend.emission import CAstPrinter
from pystencils.backend.emission.base_printer import PrinterCtx
from pystencils.backend.kernelcreation import FreezeExpressions, KernelCreationContext, Typifier
from pystencils.backend.transformations import EliminateConstants


class CellPrinter(CAstPrinter):
    def __init__(self, inputs: Mapping[sp.Symbol, str], outputs: Mapping[sp.Symbol, str]) -> None:
        super().__init__(indent_width=2)
        self._outputs = {symbol.name for symbol in outputs}
        self._spellings = {symbol.name: text for symbol, text in {**inputs, **outputs}.items()}

    def visit(self, node: PsAstNode, pc: PrinterCtx) -> str:
        match node:
            case PsDeclaration(lhs, rhs):
                declarator = "" if node.declared_symbol.name in self._outputs else "const auto "
                return pc.indent(f"{declarator}{self(lhs)} = {self(rhs)};")
            case PsSymbolExpr(symbol):
                return self._spellings.get(symbol.name, symbol.name)
            case PsConstantExpr(constant):
                return f"real({float(constant.value)!r})"
            case PsDiv(dividend, divisor):
                return f"divide({self(dividend)}, {self(divisor)})"
        return super().visit(node, pc)


def print_cell(
    assignments: Iterable[ps.Assignment], inputs: Mapping[sp.Symbol, str], outputs: Mapping[sp.Symbol, str]
) -> str:
    """A C++ block, in which `inputs` and `outputs` are spelled as given."""
    context = KernelCreationContext()
    tree = FreezeExpressions(context)(ps.AssignmentCollection(list(assignments)))
    tree = EliminateConstants(context, fold_floats=True)(Typifier(context)(tree))
    return CellPrinter(inputs, outputs)(tree)
