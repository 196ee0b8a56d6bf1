// The compiler includes shim.h, which stands in for this header.
