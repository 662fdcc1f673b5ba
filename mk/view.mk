.PHONY: picture
# Needs root, Chromium and DejaVu Sans Mono.
picture:
	go test -count=1 -tags picture -run TestPicture ./internal/view -keep $(CURDIR)/docs
