from sima_kernels.cli import main

if __name__ == "__main__":
    main()
