.PHONY: test-browser

test-browser: .venv/installed-dev
	command -v chromium > /dev/null || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -y -qq --no-install-recommends chromium; }
	$(BIN)/pytest -q tests/viewer/browser
