from flopline.cli.main import main

raise SystemExit(main())
