.PHONY: picture bench-why
# Needs root, Chromium and DejaVu Sans Mono.
picture:
	go test -count=1 -tags picture -run TestPicture ./internal/view -keep $(CURDIR)/docs

bench: bench-why
bench-why:
	go test -run '^$$' -bench Why ./internal/view
