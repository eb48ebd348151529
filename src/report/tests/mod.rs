//! Each rule of the scorecard, on records made by hand.
