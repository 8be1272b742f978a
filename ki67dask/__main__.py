from ki67dask.cli.main import main

if __name__ == "__main__":
    main()
