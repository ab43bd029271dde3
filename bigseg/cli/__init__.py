"""Parse options, call one public function, print."""
