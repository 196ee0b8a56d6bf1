"""References, drivers and GPU doubles for the tests of the lbm suite."""
