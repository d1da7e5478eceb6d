# make.py does the work, so that Windows needs no make.
PYTHON ?= python3

.PHONY: demo test lint lowest

demo test lint lowest:
	@$(PYTHON) make.py $@
